"""The optimisers and their learning rates."""
