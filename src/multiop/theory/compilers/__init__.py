"""Compiling a model into a deep narrow network, with one construction to a file."""
