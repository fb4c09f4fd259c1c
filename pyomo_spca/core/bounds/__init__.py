"""Bounds from convex relaxations, found on arrays without branching."""
