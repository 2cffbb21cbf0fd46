"""The subsequence kernel with `max_gaps`, which counts only the occurrences that skip so many symbols in all.

`engines` multiplies listed features, which are few. Where they are still too many, as with "all" lengths on long items,
it runs the recurrence in `starts`. `explaining` divides a value among positions and features.
"""
