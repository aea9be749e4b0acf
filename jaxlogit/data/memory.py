"""How much memory there is, and how many rows to handle at once."""

import math
import re
from contextlib import suppress
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")
# A control group's files for its limit and its usage, and the prefix of its totals: v2, then v1.
CGROUP_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)
SMALL_DESIGN = 1 << 26  # bytes; not worth asking the system how much memory is free
MAX_BATCH_CELLS = 1 << 23
BYTES_PER_CELL = 300  # a batch is held as text, tokens, columns and design, with room to spare


def available_memory() -> int:
    """Free memory in bytes, within the limit of any control group (container, Slurm job)."""
    import psutil

    groups = [CGROUP, CGROUP / "memory"]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, name = line.split(":", 2)
            if controller in ("", "memory"):
                own = CGROUP / controller / name.lstrip("/")
                groups += [own, *own.parents[: name.count("/")]]
    free = psutil.virtual_memory().available
    for group in set(groups):
        for limit, usage, prefix in CGROUP_FILES:
            with suppress(OSError, ValueError):
                free = min(free, room := int((group / limit).read_text()))
                used = int((group / usage).read_text()) - cached_bytes(group, prefix)
                free = min(free, room - used)
    return max(free, 1 << 26)


def exceeds_memory(size: int) -> bool:
    return size > SMALL_DESIGN and size > available_memory()


def cached_bytes(group: Path, prefix: str) -> int:
    """The part of a control group's usage that is cached files, which the system gives back."""
    with suppress(OSError):
        sizes = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        return sum(int(sizes.get(f"{prefix}{age}_file", 0)) for age in ("active", "inactive"))
    return 0


def memory_limit(limit: str | float | None) -> int:
    """A limit such as "500MB" or "2GiB" in bytes. The default is half of the free memory."""
    if limit is None:
        return available_memory() // 2
    size = re.fullmatch(
        r"\s*(\d+\.?\d*(?:e\+?\d\d?)?)\s*(?:([kmgt])(i?))?b?\s*", str(limit).lower()
    )
    if size is None or float(size[1]) == 0:
        raise ValueError(f'memory_limit must be a size such as "500MB" or "2GB", not {limit!r}.')
    return math.ceil(float(size[1]) * (1024 if size[3] else 1000) ** " kmgt".index(size[2] or " "))


def batch_rows(limit: int, width: int) -> int:
    """How many rows to handle at once."""
    return max(1, min(MAX_BATCH_CELLS, max(1000, limit // BYTES_PER_CELL)) // max(1, width))
