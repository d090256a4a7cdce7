"""Export of a fitted model's forward pass as a PyTorch module or an ONNX graph."""
