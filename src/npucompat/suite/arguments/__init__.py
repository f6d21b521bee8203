"""The calls that vary each argument of each overload of an operator."""
