"""Blocks on one matrix whose loadings are orthogonal to each other, searched together."""
