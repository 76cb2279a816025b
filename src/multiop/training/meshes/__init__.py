"""Training on a study in which each design has its own mesh. The runs are read one at a time."""
