"""Approximants of Lipschitz operators, and the sizes that the theorems guarantee."""
