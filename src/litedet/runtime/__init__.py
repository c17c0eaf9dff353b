"""Running an ONNX detector on images and video, with no torch."""
