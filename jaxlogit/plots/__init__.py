"""Figures from results, for methods and reports alike."""
