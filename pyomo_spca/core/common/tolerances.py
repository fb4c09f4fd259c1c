"""Every tolerance that a certificate depends on. Constants elsewhere only tune speed."""

#: The least gap that is proven, as a fraction of the objective's scale.
LEAST_GAP = 1e-9
#: The same, in a model with cones.
LEAST_CONIC_GAP = 1e-5
#: Nor is a gap proven below this fraction of the objective's terms at the incumbent.
LEAST_GAP_OF_TERMS = 1e-12
#: The same, in a model with rows on its loadings.
LEAST_LOADING_GAP = 1e-6
#: A bound is contradicted by a value this fraction of the objective's terms above it.
CONTRADICTION = 1e-6

#: The error of a sum, as a fraction of its terms' magnitudes.
SUM_ERROR = 1e-13
#: What is left of a sum is zero if it is below this fraction of the terms.
CANCELLATION = 1e-13
#: The error of a support's value, as a fraction of the spectral radius on it.
EIGENVALUE_ERROR = 1e-11
#: Unit vectors whose inner product is at most this are orthogonal.
ORTHOGONALITY = 1e-11

#: Loadings under rows miss their length, their variance and their right angles by at most this.
LOADING_ROUNDING = 1e-10

#: How far a point may pass a row's limit, as a fraction of the row's continuous terms there. A row
#: of integers alone may be passed by this fraction of its smallest coefficient.
FEASIBILITY = 1e-8
#: And by this fraction of all its terms, which is what double precision cannot tell apart.
ROW_ROUNDING = 1e-15
#: The residual up to which a point is inside its cones, relative to the rows' size.
CONIC_FEASIBILITY = 1e-6
#: A value that we computed is whole if it is this near to an integer.
INTEGRALITY = 1e-9
#: The same for a bound or a fixed value in the user's model, which a solver may have written.
INPUT_INTEGRALITY = 1e-6

#: Every limit on a variance that a master sees is this much too generous. A point that is
#: feasible only to the last digit can be lost in presolve, and a wrong optimum comes back.
MASTER_MARGIN = 1e-4
#: What a MIP solver's bound may hide, in units of a continuous column and of an integer one.
CONTINUOUS_RESOLUTION, INTEGER_RESOLUTION = 1e-6, 1e-9
#: The widest ratio of two coefficients in a row that a MIP solver is trusted with.
WIDEST_SPREAD = 2.0**20
#: A bound or a limit from this size up stands for none.
INFINITE = 1e20
#: A solver may drop a coefficient as small as this, which would make a cut too tight.
LEAST_COEFFICIENT = 1e-7
