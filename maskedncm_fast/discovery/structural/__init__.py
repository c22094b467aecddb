"""The structural form of G-ADMG-CL, in which each latent variable has a meaning."""
