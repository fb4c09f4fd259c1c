"""From a Pyomo model to arrays, and back."""
