"""The windows of a DNA model's items, sorted so that those close to a query's are quick to find."""
