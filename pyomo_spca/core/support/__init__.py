"""What a support is worth: one file for each kind of loading vector."""
