class Mismatch:  # PLACEHOLDER
    pass
