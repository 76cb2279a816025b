"""Models that step a state through a history of inputs, so that no output depends on a later input."""
