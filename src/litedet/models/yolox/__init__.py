"""YOLOX and its ti-lite variant."""
