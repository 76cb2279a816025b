"""`fit`: preparing the data (`dataset/`), selecting a model (`selection/`) and training it (`loop.py`)."""
