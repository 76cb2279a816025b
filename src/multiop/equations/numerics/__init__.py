"""The numerical methods that the solvers share."""
