"""The scheduler, and the methods that serve any search."""
