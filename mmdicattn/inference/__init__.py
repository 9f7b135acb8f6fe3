"""From an image to its labels, with a torch model or an ONNX file."""
