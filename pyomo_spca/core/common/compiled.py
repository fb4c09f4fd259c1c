"""How kernels are compiled, and where the result is kept."""

import hashlib
import os
import re
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs

Function = TypeVar("Function", bound=Callable[..., Any])

# Reordered sums let loops vectorise, while infinities keep their meaning. Kernels allocate
# nothing, so they need no reference counting, which would double the compile time.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,
    "no_rewrites": True,
}
_ROOT = Path(__file__).parents[3]


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL, and is kept on disk if it can be.

    numba's own cache lies inside the package, where it outlives an uninstall, and it misses an
    edit to a subroutine in another file. Ours is a folder named after all the source involved.
    """
    users_folder = numba.config.CACHE_DIR
    home = users_folder or platformdirs.user_cache_dir("pyomo_spca")
    folder = os.path.join(home, _fingerprint(function.__module__))
    try:
        os.makedirs(folder, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return cast(Function, numba.njit(nogil=True, **_OPTIONS)(function))
    numba.config.CACHE_DIR = folder
    try:
        return cast(Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))
    finally:
        numba.config.CACHE_DIR = users_folder


def subroutine(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


@cache
def _fingerprint(module: str) -> str:
    """Return a digest of a module's source, and of ours that it imports from."""
    source = (_ROOT / f"{module.replace('.', '/')}.py").read_text("utf-8")
    imported = re.findall(r"^from (pyomo_spca\S+) import", source, re.MULTILINE)
    return hashlib.sha256("".join([source, *map(_fingerprint, imported)]).encode()).hexdigest()[:20]
