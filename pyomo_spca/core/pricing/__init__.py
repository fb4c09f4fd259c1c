"""One block alone, with a price on each feature: the subproblem of every decomposition."""
