"""What to subclass for a cut family or a formulation of your own. Ours are built on the same."""

from pyomo_spca.core.outer.checker import check_cuts as check_cuts
from pyomo_spca.core.outer.duality import Duality as Duality
from pyomo_spca.core.outer.family import Cut as Cut
from pyomo_spca.core.outer.family import CutFamily as CutFamily
from pyomo_spca.core.outer.family import Side as Side
from pyomo_spca.core.outer.gershgorin import Gershgorin as Gershgorin
from pyomo_spca.transformations.base import Formulation as Formulation
from pyomo_spca.transformations.lifting import Lifting as Lifting
from pyomo_spca.transformations.psd_cone import PSDCone as PSDCone
