"""One module a format. Each states its pixel convention, and none knows of another."""
