"""One training loop for every family, with its recipes."""
