"""The host side of a fit: where rows live, which solver runs, rank and separation."""
