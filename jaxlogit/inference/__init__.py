"""Covariances, tests, profiles, margins, the bootstrap, metrics and thresholds."""
