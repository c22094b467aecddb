"""The attention E-NCM."""
