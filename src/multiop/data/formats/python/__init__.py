"""The files of NumPy and PyTorch, read without executing anything in them."""
