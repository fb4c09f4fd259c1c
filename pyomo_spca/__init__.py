"""Certifiably optimal sparse PCA for Pyomo.

Importing the package registers its solvers and transformations with Pyomo.
"""

from pyomo_spca.block import SparsePCABlock as SparsePCABlock
from pyomo_spca.version import __version__ as __version__
