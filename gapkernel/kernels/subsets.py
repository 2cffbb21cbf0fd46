class Subsets:  # PLACEHOLDER
    pass
