"""The subsequence kernel as a product of explicit features.

`dense` multiplies by BLAS: `space` cuts the features into boxes, and `filling` computes a box for some items. `sparse`
multiplies only the features that items have, which a lister from `named` finds. For products, `maps` chooses between
those sparse rows and the dense panels of `panel_map`.
"""
