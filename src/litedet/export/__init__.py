"""From a checkpoint to verified files and a report."""
