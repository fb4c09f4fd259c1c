"""The numerical core. It works on arrays and never imports Pyomo."""
