"""The built-in families, one to a file, and their random functions."""
