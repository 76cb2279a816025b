"""A trained model with its scaling, which predicts, is evaluated, and is saved and loaded."""
