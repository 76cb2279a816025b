"""Models of studies with a mesh for each design."""
