"""Studies with a mesh for each design: solver files, their shapes, and the runs that a model learns from."""
