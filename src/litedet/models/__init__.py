"""The model table, its networks and their checkpoints."""
