"""Finding the runs of a study that failed, and those that repeat another."""
