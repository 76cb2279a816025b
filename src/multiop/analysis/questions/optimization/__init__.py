"""Finding the best design: on the surrogate alone, or with the solver in the loop."""
