"""What a user does with a trained surrogate: plots, reports, calibration and benchmarks."""
