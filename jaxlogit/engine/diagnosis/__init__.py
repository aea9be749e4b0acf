"""Rank and separation, for a fit that could not prove itself regular."""
