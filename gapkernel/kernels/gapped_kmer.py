class GappedKmer:  # PLACEHOLDER
    pass
