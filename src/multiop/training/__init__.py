"""`fit`: preparing the data, selecting a model and training it."""
