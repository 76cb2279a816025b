"""Prediction intervals, and warnings about data that is unlike the training data."""
