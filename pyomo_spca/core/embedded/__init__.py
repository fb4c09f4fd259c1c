"""The tree search inside a host model."""
