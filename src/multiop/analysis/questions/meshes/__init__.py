"""Quantities of a surrogate that has a mesh for each design."""
