"""Evaluating a quantity on plain arrays of values, coordinates and weights. Nothing here knows a model."""
