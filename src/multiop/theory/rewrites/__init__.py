"""Rewriting a trained model as an equal, orthonormal, bounded or smaller one."""
