"""The exact tree search. `docs/search.md` gives the mathematics in one piece."""
