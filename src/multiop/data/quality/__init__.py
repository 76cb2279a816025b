"""Finding the runs of a study that failed, and those that repeat another.

`run_statistics` reduces each run to a few numbers, and `screening` applies the other modules' tests to those.
"""
