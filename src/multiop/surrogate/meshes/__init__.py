"""A surrogate for designs that each have their own mesh: its predictions, intervals, warnings, errors and file."""
