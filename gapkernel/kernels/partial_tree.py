class PartialTree:  # PLACEHOLDER
    pass
