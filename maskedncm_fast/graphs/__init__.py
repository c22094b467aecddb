"""Graph algorithms and file formats."""
