"""This process's fair share of the node's cores and memory.

"Version" 1 and 2 are those of Linux's cgroups.
"""

import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from .._errors import TooLarge
from .launchers import SRUN, Launch, environment_number, find_launch, variables_of

_ROOT = Path("/")
"""Where `/proc` and `/sys` are found."""

_ASSUMED_MEMORY = 16 * 2**30
_ASSUMED_CPU_CACHE = 32 * 2**20
# Past memory.high, the kernel slows a process almost to a halt.
_MEMORY_LIMITS = ("memory.max", "memory.high", "memory.limit_in_bytes")
# Memory that is really in use. The page cache is left out, as the kernel can take it back.
_HELD_IN_VERSION_1 = ("total_rss", "total_shmem")
_HELD_IN_VERSION_2 = ("anon", "shmem", "slab_unreclaimable", "pagetables")


def default_threads() -> int:
    launch = find_launch()
    if hasattr(os, "sched_getaffinity"):
        own = len(os.sched_getaffinity(0))
        shared = max(own, _cores_of_all_tasks(launch))
        # If the launcher has bound this rank to its share already, that is not divided again.
        cores = min(own, shared // launch.local_tasks)
    else:
        cores = (os.cpu_count() or 1) // launch.local_tasks
    sharers = _sharers(launch, "cpu")
    quotas = [quota // sharers(group) for group, quota in _cpu_quotas()]
    return max(1, min([cores, *quotas]))


def free_memory() -> int:
    """The bytes that can be taken without swapping or passing a cgroup's limit."""
    return min(free for _, free in _free_memory())


def share_of_free_memory() -> int:
    """This rank's part of `free_memory`. A limit on this task alone is not divided."""
    sharers = _sharers(find_launch(), "memory")
    return min(free // sharers(group) for group, free in _free_memory())


def require_memory(size: int, what: str) -> None:
    """Refuses what could not fit even if nothing else ran, before the kernel kills for it."""
    limits = [_all_memory()]
    for group in _cgroups("memory"):
        limits += _numbers(group / "memory.max") or _numbers(group / "memory.limit_in_bytes")
    most = min(limits)
    if size > most:
        raise TooLarge(
            f"{what} would take {size // 10**6:,} MB, and the limit is the {most // 10**6:,} MB "
            "of memory that there is"
        )


def cpu_cache_bytes() -> int:
    """The size of the largest cache that a core has."""
    sizes = (_ROOT / "sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    kilobytes = [_read(size).strip().removesuffix("K") for size in sizes]
    return max((int(n) * 1024 for n in kilobytes if n.isdecimal()), default=_ASSUMED_CPU_CACHE)


def _cpu_quotas() -> Iterator[tuple[Path, int]]:
    """Each cgroup that limits the CPU time, and its limit in cores."""
    for group in _cgroups("cpu"):
        version_1 = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        match _numbers(group / "cpu.max") or version_1:
            case [quota, period]:
                yield group, math.ceil(quota / period)


def _free_memory() -> Iterator[tuple[Path | None, int]]:
    """The room under each limit, with its cgroup if that can be seen."""
    available = _field(_ROOT / "proc/meminfo", "MemAvailable:") * 1024
    yield None, available or _all_memory() // 2
    for group in _cgroups("memory"):
        stat = group / "memory.stat"
        held = _HELD_IN_VERSION_1 if "total_rss" in _read(stat) else _HELD_IN_VERSION_2
        used = sum(_field(stat, name) for name in held)
        limits = [limit for name in _MEMORY_LIMITS for limit in _numbers(group / name)]
        for limit in limits:
            yield group, max(0, limit - used)
        # Version 1 also tells the limits of ancestors that a container cannot see.
        inherited = _field(stat, "hierarchical_memory_limit")
        if inherited and inherited not in limits:
            yield None, max(0, inherited - used)


def _cores_of_all_tasks(launch: Launch) -> int:
    """The cores that the launcher had to share out on this node, or 0 if that is unknown."""
    if launch.local_tasks == 1:
        return 0
    if launch.launcher == SRUN:
        return environment_number("SLURM_CPUS_ON_NODE", 0)
    try:
        return len(os.sched_getaffinity(_launching_process(launch)))
    except OSError:
        return 0


def _launching_process(launch: Launch) -> int:
    """The id of the nearest process, from this one up, that was not started as a task.

    A limit on that process is shared by all of its tasks. A narrower one is a task's own.
    """
    mark_of_a_task = f"\0{variables_of(launch).local_task}=".encode()
    process = os.getpid()
    try:
        while mark_of_a_task in b"\0" + (_ROOT / f"proc/{process}/environ").read_bytes():
            status = (_ROOT / f"proc/{process}/status").read_text().split()
            parent = int(status[status.index("PPid:") + 1])
            if not parent:
                break
            process = parent
    except OSError:  # Another user's process is no task of ours.
        pass
    return process


def _sharers(launch: Launch, controller: str) -> Callable[[Path | None], int]:
    """Tells how many of the node's tasks live under a cgroup's limit."""
    own: set[Path] = set()
    if launch.launcher == SRUN:
        # Slurm's daemon is in none of the tasks' cgroups, so only their names tell whose they are.
        own = {group for group in _cgroups(controller) if group.name.startswith("task_")}
    elif launch.local_tasks > 1:
        shared = set(_cgroups(controller, _launching_process(launch)))
        if shared:
            own = set(_cgroups(controller)) - shared
    return lambda group: 1 if group in own else launch.local_tasks


def _cgroups(controller: str, process: int | str = "self") -> Iterator[Path]:
    """A process's cgroup folders and their ancestors, each of which may set a limit."""
    for line in _read(_ROOT / f"proc/{process}/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:  # Version 2 has one tree for all controllers.
            top = _ROOT / "sys/fs/cgroup"
        elif controller in controllers.split(","):
            top = _ROOT / "sys/fs/cgroup" / controller
        else:
            continue
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            yield top / level


def _all_memory() -> int:
    if not hasattr(os, "sysconf"):
        return _ASSUMED_MEMORY
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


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
