"""Errors, the choice of backend, progress and results: what every layer shares."""
