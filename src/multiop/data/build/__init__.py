"""Making a checked data set, with named axes and its samples first, from the arrays of one file."""
