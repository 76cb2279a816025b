"""An engineer's questions of a surrogate: quantities, what matters, how likely a failure is, and the best design."""
