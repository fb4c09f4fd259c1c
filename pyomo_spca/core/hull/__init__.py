"""Price what links the blocks: column generation, its bounds, and branching on them."""
