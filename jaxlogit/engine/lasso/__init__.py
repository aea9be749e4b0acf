"""Penalised fits on a working set of columns, one or a path of them."""
