"""Predicting in physical units, at any points."""
