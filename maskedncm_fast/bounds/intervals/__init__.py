"""Confidence intervals around a range."""
