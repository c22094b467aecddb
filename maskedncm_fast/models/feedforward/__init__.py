"""The feed-forward E-NCM."""
