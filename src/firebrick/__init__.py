"""Compile a PyTorch model once; call it from any thread, at any shape in its range."""
