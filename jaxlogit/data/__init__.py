"""Files, formulas, labels and checks: every input becomes one Dataset."""
