"""Measuring the error of a surrogate on data with known outputs."""
