"""The effect of a binary treatment, by adjusting for covariates."""
