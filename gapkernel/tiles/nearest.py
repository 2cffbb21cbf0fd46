def nearest(bind, rows, columns, k, exclude_self, options):  # PLACEHOLDER
    raise NotImplementedError
