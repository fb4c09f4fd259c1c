"""Models with rows or objective terms on the loadings."""
