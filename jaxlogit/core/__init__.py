"""Pure JAX: the objective, and its derivatives summed over blocks of rows."""
