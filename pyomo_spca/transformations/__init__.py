"""Transformations that write a sparse PCA block out as ordinary variables and rows."""

from pyomo_spca.transformations import miqcp as miqcp
from pyomo_spca.transformations import misdo as misdo
from pyomo_spca.transformations import socp as socp
