"""The published architectures as models that `fit` can train, and the presets of the paper."""
