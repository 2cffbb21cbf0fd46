class Subtree:  # PLACEHOLDER
    pass
