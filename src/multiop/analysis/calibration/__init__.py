"""Recovering the parameters that explain observed outputs."""
