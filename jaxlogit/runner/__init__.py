"""Experiments: the config schema, their data, running them, and the report."""
