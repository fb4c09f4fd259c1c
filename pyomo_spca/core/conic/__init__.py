"""Linear models with second-order and semidefinite cones, and valid bounds on them."""
