"""Bringing files, and new data for a trained model, to the same units and points."""
