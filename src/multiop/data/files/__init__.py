"""Reading one or many files as one set of samples."""
