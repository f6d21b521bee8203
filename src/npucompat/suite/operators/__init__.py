"""The catalogue: one module for each family, with a list named OPERATORS."""
