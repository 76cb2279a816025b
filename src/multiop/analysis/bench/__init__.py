"""Training chosen models on chosen families at one budget."""
