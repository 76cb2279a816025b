"""From data to training tensors: one scan, the usable runs, the split and the scaling."""
