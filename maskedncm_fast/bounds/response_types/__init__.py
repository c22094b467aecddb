"""Bounds under hidden causes, and on counterfactuals, from distributions over response types."""
