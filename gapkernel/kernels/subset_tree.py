class SubsetTree:  # PLACEHOLDER
    pass
