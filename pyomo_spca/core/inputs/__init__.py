"""Turn what users pass into a validated matrix, or say what is wrong with it."""
