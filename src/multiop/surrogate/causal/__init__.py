"""Surrogates of systems that are driven through time: prediction, evaluation, stepping, saving and export."""
