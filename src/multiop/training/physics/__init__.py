"""Learning from an equation or a residual, on inputs that have no outputs. `learn.py` is the way in."""
