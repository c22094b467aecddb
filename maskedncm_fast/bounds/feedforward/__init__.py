"""Bounds from a feed-forward E-NCM, as the paper describes them."""
