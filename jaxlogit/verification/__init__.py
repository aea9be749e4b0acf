"""A candidate against autodiff against finite differences, and the diagnosis."""
