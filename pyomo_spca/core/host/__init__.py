"""The linear model around the blocks, and the programs that it takes."""
