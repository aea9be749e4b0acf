"""Pure JAX: likelihoods, closed forms, penalties, and derivatives of blocks of rows."""
