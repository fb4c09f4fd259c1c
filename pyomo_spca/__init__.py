"""Certifiably optimal sparse PCA for Pyomo."""
