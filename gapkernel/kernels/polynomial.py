class Polynomial:  # PLACEHOLDER
    pass
