"""Certifiably optimal sparse PCA for Pyomo.

Importing the package registers its solvers and transformations with Pyomo.
"""

from pyomo_spca import extend as extend
from pyomo_spca.analysis.components import NoFurtherComponentError as NoFurtherComponentError
from pyomo_spca.analysis.components import sparse_components as sparse_components
from pyomo_spca.analysis.single import sparse_pca as sparse_pca
from pyomo_spca.analysis.single import sparse_pca_path as sparse_pca_path
from pyomo_spca.block import SparsePCABlock as SparsePCABlock
from pyomo_spca.core.common.errors import InvalidBoundError as InvalidBoundError
from pyomo_spca.core.common.errors import MasterError as MasterError
from pyomo_spca.files import write_cbf as write_cbf
from pyomo_spca.infeasibility import Conflict as Conflict
from pyomo_spca.infeasibility import explain_infeasibility as explain_infeasibility
from pyomo_spca.result import JointComponentsResult as JointComponentsResult
from pyomo_spca.result import SparseComponentsResult as SparseComponentsResult
from pyomo_spca.result import SparsePCAPath as SparsePCAPath
from pyomo_spca.result import SparsePCAResult as SparsePCAResult
from pyomo_spca.selection import KChoice as KChoice
from pyomo_spca.selection import choose_k as choose_k
from pyomo_spca.solvers import conic, oa, relax_round  # noqa: F401
from pyomo_spca.stability import SupportStability as SupportStability
from pyomo_spca.stability import support_stability as support_stability
from pyomo_spca.transformations import miqcp, misdo, socp  # noqa: F401
from pyomo_spca.version import __version__ as __version__
