"""The definitions of the public operators."""
