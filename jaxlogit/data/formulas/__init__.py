"""The language of formulas: their terms, their expressions and the transforms that learn."""
