"""From audio to answers, with NumPy alone. The network is a `Backend`: torch or ONNX Runtime."""
