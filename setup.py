"""Package metadata. The settings of the development tools are in pyproject.toml."""

import runpy
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent

EXTRAS = {
    "estimator": ["scikit-learn>=1.6"],
    "pandas": ["pandas>=2.2.2"],
    "plots": ["matplotlib>=3.8.4"],
    "parallel": ["joblib>=1.4"],
    "docs": ["sphinx>=8", "myst-parser>=4"],
}
EXTRAS["test"] = [
    *(requirement for extra in EXTRAS.values() for requirement in extra),
    *("pytest>=8", "pytest-xdist", "dask[distributed]", "polars", "pyarrow", "pint"),
]
# Kept out of "test", because their wheels exist for few platforms.
EXTRAS["solvers"] = ["pyscipopt", "gurobipy", "cplex", "xpress>=9.8"]
# Pinned, so that a new rule in a release cannot fail code that has not changed.
EXTRAS["lint"] = ["ruff==0.17.*", "mypy==2.5.*"]

setup(
    name="pyomo_spca",
    version=runpy.run_path(str(HERE / "pyomo_spca" / "version.py"))["__version__"],
    description="Certifiably optimal sparse principal components inside Pyomo models",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    packages=find_packages(include=["pyomo_spca", "pyomo_spca.*"]),
    package_data={"pyomo_spca": ["py.typed"]},
    python_requires=">=3.10",
    install_requires=[
        # We use private names of Pyomo and numba, so we test each new series first.
        "pyomo>=6.10.1,<6.12",
        "numpy>=2.0",
        "scipy>=1.13",
        "numba>=0.60,<0.69",
        # The presolve of HiGHS 1.14 calls wrong answers optimal.
        "highspy>=1.13,!=1.14.*",
        "clarabel>=0.11",
        "psutil>=5.9",
        "platformdirs>=3",
        "narwhals>=2",
    ],
    extras_require=EXTRAS,
    # The pyomo command imports each of these modules, which registers our solvers with it.
    entry_points={"pyomo.command": ["pyomo_spca = pyomo_spca"]},
    classifiers=[
        "Intended Audience :: Science/Research",
        "Programming Language :: Python :: 3",
        "Topic :: Scientific/Engineering :: Mathematics",
        "Typing :: Typed",
    ],
)
