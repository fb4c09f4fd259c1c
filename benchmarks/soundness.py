"""Many random models against their known optima: python -m benchmarks.soundness COUNT [MASTER]

With a master, the search is off. It prints each fault, and then a count of the endings.
"""

import sys
from collections import Counter

import pyomo.environ as pyo

from tests.extreme_hosts import ExtremeHost


def ending(seed, **options):
    host = ExtremeHost(seed)
    try:
        results = pyo.SolverFactory("spca.oa").solve(host.model, time_limit=10, **options)
        host.check(results, may_stay_open=True)
    except ValueError as error:
        print(seed, host.families, "refused:", error)
        return "refused"
    except (AssertionError, RuntimeError) as error:
        print(seed, host.families, "FAULT:", error)
        return "fault"
    if (status := results.extra_info.status) not in ("optimal", "infeasible"):
        print(seed, host.families, status, results.extra_info.gap)
    return status


if __name__ == "__main__":
    count, *master = sys.argv[1:]
    chosen = {"mip_solver": master[0], "cuts": ("duality", "gershgorin")} if master else {}
    print(dict(Counter(ending(seed, **chosen) for seed in range(int(count)))))
