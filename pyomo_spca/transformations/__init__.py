"""Transformations that write a sparse PCA block out as ordinary variables and rows."""
