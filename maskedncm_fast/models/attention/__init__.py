"""The attention E-NCM and its training step."""
