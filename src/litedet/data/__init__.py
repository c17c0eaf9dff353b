"""Labelled images: one reader for each format, the checks, and the writers."""
