"""The solver plugins, and what they share."""
