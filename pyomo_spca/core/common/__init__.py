"""What every solve shares: its options, clock, tolerances, incumbent, bound and log."""
