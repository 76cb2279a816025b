"""Many files as one set of samples."""
