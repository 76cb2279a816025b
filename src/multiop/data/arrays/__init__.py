"""Work on single arrays: lazy views, labels, lists of points, and units."""
