def matvec(bind, rows, columns, V, options):  # PLACEHOLDER
    raise NotImplementedError
