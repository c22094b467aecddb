"""Bounds from count tables, and the search over a class's members."""
