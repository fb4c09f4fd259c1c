"""The calls that need no Pyomo model."""
