"""Models that are fitted by solving a linear system, with no training loop."""
