"""Other people's solvers. No solver's name is tested outside this package."""
