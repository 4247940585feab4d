"""This process's fair share of the node's cores and memory."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

from .._errors import OptionError, TooLarge

_MOST_THREADS = 16
_ASSUMED_FREE_MEMORY = 8 * 2**30
_ASSUMED_CPU_CACHE = 32 * 2**20
# Past memory.high, the kernel slows a process almost to a halt.
_MEMORY_LIMITS = ("memory.max", "memory.high", "memory.limit_in_bytes")
# What the kernel cannot take back, as it can the page cache.
_HELD_IN_VERSION_1 = ("total_rss", "total_shmem")
_HELD_IN_VERSION_2 = ("anon", "shmem", "slab_unreclaimable", "pagetables")


def environment_number(name: str, default: int) -> int:
    text = os.environ.get(name, "").strip()
    if not text:
        return default
    if not text.isdecimal():
        raise OptionError(f"the environment variable {name} must be a whole number; got {text!r}")
    return int(text)


def ranks_on_node() -> int:
    return max(1, environment_number("LOCAL_WORLD_SIZE", 1))


def default_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    usable = min([cores or 1, *cpu_quotas()])
    return max(1, min(usable // ranks_on_node(), _MOST_THREADS))


def free_memory(root: Path = Path("/")) -> int:
    """The bytes that can be taken without swapping or passing a cgroup's limit."""
    free = [_field(root / "proc/meminfo", "MemAvailable:") * 1024 or _half_of_all_memory()]
    for group in _cgroups(root, "memory"):
        stat = group / "memory.stat"
        limits = [limit for name in _MEMORY_LIMITS for limit in _numbers(group / name)]
        # Version 1 also tells the limits of ancestors that a container cannot see.
        limits += filter(None, [_field(stat, "hierarchical_memory_limit")])
        held = _HELD_IN_VERSION_1 if "total_rss" in _read(stat) else _HELD_IN_VERSION_2
        used = sum(_field(stat, name) for name in held)
        free += [max(0, limit - used) for limit in limits]
    return min(free)


def require_memory(size: int, what: str) -> None:
    """Refuses what could not fit even if nothing else ran, before the kernel kills for it."""
    limits = [2 * _half_of_all_memory()]
    for group in _cgroups(Path("/"), "memory"):
        limits += _numbers(group / "memory.max") or _numbers(group / "memory.limit_in_bytes")
    if size > (most := min(limits)):
        raise TooLarge(
            f"{what} would take {size // 10**6:,} MB, and the limit is the {most // 10**6:,} MB "
            "of memory that there is"
        )


def cpu_cache_bytes(root: Path = Path("/")) -> int:
    """The size of the largest cache that a core has."""
    sizes = (root / "sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    kilobytes = [_read(size).strip().removesuffix("K") for size in sizes]
    return max((int(n) * 1024 for n in kilobytes if n.isdecimal()), default=_ASSUMED_CPU_CACHE)


def cpu_quotas(root: Path = Path("/")) -> Iterator[int]:
    for group in _cgroups(root, "cpu"):
        version_1 = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        match _numbers(group / "cpu.max") or version_1:
            case [quota, period]:
                yield math.ceil(quota / period)


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """This process's cgroup folders and their ancestors, each of which may set a limit."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for level in (group, *group.parents):
                yield root / "sys/fs/cgroup" / (controller if controllers else "") / level


def _half_of_all_memory() -> int:
    if not hasattr(os, "sysconf"):
        return _ASSUMED_FREE_MEMORY
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2


def _numbers(path: Path) -> list[int]:
    return [int(word) for word in _read(path).split() if word.isdecimal()]


def _field(path: Path, name: str) -> int:
    words = _read(path).split()
    return int(words[words.index(name) + 1]) if name in words else 0


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
