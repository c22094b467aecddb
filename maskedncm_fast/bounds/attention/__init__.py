"""Bounds from an attention E-NCM."""
