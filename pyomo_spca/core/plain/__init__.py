"""The solve of one block with no host model."""
