"""What users call on data: fit, path, cross_validate, sweep, and saved models."""
