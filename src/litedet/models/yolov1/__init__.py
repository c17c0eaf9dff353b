"""YOLOv1: its built-in networks and its loss."""
