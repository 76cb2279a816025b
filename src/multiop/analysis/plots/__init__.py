"""Pictures of a sample's target, prediction and error."""
