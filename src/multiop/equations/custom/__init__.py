"""A user's own equation, given as text or as a solver."""
