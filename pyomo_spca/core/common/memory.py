"""Refuse work that cannot fit in memory, before any of it is done."""

from contextlib import suppress
from pathlib import Path

import psutil

_ALWAYS_FITS = 2**26
#: A container's limit, in the second and the first version of Linux's control groups.
_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def require_memory(size: float, purpose: str, remedy: str = "") -> None:
    """Raise MemoryError unless `size` more bytes are available for `purpose`."""
    if size > _ALWAYS_FITS and size > (limit := _available()):
        raise MemoryError(
            f"{purpose} needs {size / 1e9:.1f} GB, and the limit is the {limit / 1e9:.1f} GB "
            f"of memory available. {remedy}".strip()
        )


def _available() -> float:
    """Return the least that the machine, a container and `ulimit -v` leave."""
    process, limits = psutil.Process(), [psutil.virtual_memory().available]
    used = process.memory_info()
    for path in _LIMIT_FILES:
        with suppress(OSError, ValueError):  # No such group, or "max".
            limits.append(int(Path(path).read_text()) - used.rss)
    if hasattr(process, "rlimit") and (space := process.rlimit(psutil.RLIMIT_AS)[0]) >= 0:
        limits.append(space - used.vms)
    return float(min(limits))
