"""The building blocks that several architectures share."""
