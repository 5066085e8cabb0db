"""DINOv2's pass in 8 bits, on the kernels of ONNX Runtime."""
