"""YOLOv3: its built-in networks and its loss."""
