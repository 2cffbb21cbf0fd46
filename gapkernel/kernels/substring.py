class Substring:  # PLACEHOLDER
    pass
