"""INT8 quantization of ONNX graphs."""
