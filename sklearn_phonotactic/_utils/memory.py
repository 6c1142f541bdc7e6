"""The memory limit of this process."""

import os
from contextlib import suppress
from pathlib import Path

CGROUP_LIMIT_FILES = "memory.max", "memory/memory.limit_in_bytes"


def get_memory_limit() -> float:
    """Return the bytes of the machine or its container, or infinity if unknown."""
    limits = [float("inf")]
    with suppress(AttributeError, ValueError):  # Windows has no sysconf.
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for name in CGROUP_LIMIT_FILES:
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)
