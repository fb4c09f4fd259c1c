"""Refuse work that cannot fit in memory, before any of it is done."""

import psutil

_ALWAYS_FITS = 2**26


def require_memory(size: float, purpose: str, remedy: str = "") -> None:
    """Raise MemoryError unless `size` more bytes are available for `purpose`."""
    if size > _ALWAYS_FITS and size > (limit := psutil.virtual_memory().available):
        raise MemoryError(
            f"{purpose} needs {size / 1e9:.1f} GB, and the limit is the {limit / 1e9:.1f} GB "
            f"of memory available. {remedy}".strip()
        )
