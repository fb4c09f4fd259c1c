"""Outer approximation: the cuts, and the loop that gives them to a master."""
