"""Networks that are a list of Darknet layers, and Darknet's files. YOLOv3 and YOLOv1 both stand on this."""
