"""Pure solvers: one loop, and the methods that propose its steps."""
