"""G-ADMG-CL's variational autoencoder and its loss."""
