"""The models of the outcome and of the treatment."""
