"""Inference with NumPy alone. The network runs in a `Backend`: torch or ONNX Runtime."""
