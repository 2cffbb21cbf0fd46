def read():  # PLACEHOLDER
    raise NotImplementedError
