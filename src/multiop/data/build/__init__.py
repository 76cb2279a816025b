"""Making variables from the arrays of a file."""
