"""Reads how this process was started, and how many like it share the node."""

import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

from .._errors import OptionError, warn

SRUN = "srun"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Launch(NamedTuple):
    """A launcher's own account. Its tasks may be one job's ranks, or jobs of their own."""

    launcher: str | None = None
    task: int = 0
    tasks: int = 1
    local_task: int = 0
    local_tasks: int = 1


class Variables(NamedTuple):
    """Where a launcher keeps the numbers of a `Launch`."""

    task: str
    tasks: str
    local_task: str
    local_tasks: str


_TORCH = Variables("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
# The innermost comes first: mpirun may reach other nodes through srun, and pass on its variables.
_CLUSTER_LAUNCHERS = {
    "Open MPI": Variables(
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_SIZE",
        "OMPI_COMM_WORLD_LOCAL_RANK",
        "OMPI_COMM_WORLD_LOCAL_SIZE",
    ),
    "MPICH or Intel MPI": Variables("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    # A batch script is one process, but has SLURM_NTASKS and SLURM_PROCID too. It has no step.
    SRUN: Variables(
        "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"
    ),
}


def environment_number(name: str, default: int) -> int:
    text = os.environ.get(name, "").strip()
    if not text:
        return default
    if not text.isdecimal():
        raise OptionError(f"the environment variable {name} must be a whole number; got {text!r}")
    return int(text)


def process_group() -> tuple[int, int] | None:
    """The rank and size of torch's default group, once there is one."""
    group = sys.modules.get("torch.distributed")
    if group and group.is_available() and group.is_initialized():
        return group.get_rank(), group.get_world_size()
    return None


def find_launch() -> Launch:
    """Not kept, since Lightning's first rank launches the others only when training starts."""
    rank, ranks = process_group() or (
        environment_number(_TORCH.task, 0),
        environment_number(_TORCH.tasks, 1),
    )
    stated = environment_number(_TORCH.local_tasks, 0)
    # A cluster's task may be a launcher itself, as when srun starts one torchrun on each node.
    outer = _cluster_launch()
    if outer and ranks <= outer.tasks and stated in (0, outer.local_tasks):
        return outer
    local_rank = environment_number(_TORCH.local_task, 0)
    if stated:
        name = "torchrun" if "TORCHELASTIC_RUN_ID" in os.environ else _TORCH.local_tasks
        return Launch(name, rank, ranks, local_rank, stated)
    if ranks > 1:
        name = "Lightning or another launcher"
        return Launch(name, rank, ranks, local_rank, _unstated_local_ranks(ranks, local_rank))
    return Launch()


def variables_of(launch: Launch) -> Variables:
    return _CLUSTER_LAUNCHERS.get(launch.launcher or "", _TORCH)


def launching_process(launch: Launch, root: Path = Path("/")) -> int:
    """The id of the nearest process, from this one up, that was not started as a task.

    What it may use, all of its tasks share. A narrower limit on a task is that task's own.
    """
    mark, process = f"\0{variables_of(launch).local_task}=".encode(), os.getpid()
    try:
        while mark in b"\0" + (root / f"proc/{process}/environ").read_bytes():
            status = (root / f"proc/{process}/status").read_text().split()
            if not (parent := int(status[status.index("PPid:") + 1])):
                break
            process = parent
    except OSError:  # Another user's process is no task of ours.
        pass
    return process


def _cluster_launch() -> Launch | None:
    for name, variables in _CLUSTER_LAUNCHERS.items():
        if not os.environ.get(variables.local_tasks):
            continue
        if name == SRUN and "SLURM_PTY_PORT" in os.environ:
            return None  # A shell from `srun --pty` is the only one of its tasks that works.
        return Launch(
            name,
            environment_number(variables.task, 0),
            environment_number(variables.tasks, 1),
            environment_number(variables.local_task, 0),
            max(1, _step_tasks() if name == SRUN else environment_number(variables.local_tasks, 1)),
        )
    return None


def _step_tasks() -> int:
    """Slurm lists every node's count: "4(x2),3" is two nodes of four tasks, and one of three."""
    name = _CLUSTER_LAUNCHERS[SRUN].local_tasks
    node, tasks = environment_number("SLURM_NODEID", 0), 1
    for entry in os.environ[name].split(","):
        if not (match := re.fullmatch(r"(\d+)(?:\(x(\d+)\))?", entry.strip())):
            raise OptionError(
                f"the environment variable {name} must be like '4(x2),3'; got {os.environ[name]!r}"
            )
        tasks, node = int(match[1]), node - int(match[2] or 1)
        if node < 0:
            break
    return tasks


def _unstated_local_ranks(ranks: int, local_rank: int) -> int:
    """Lightning says how many ranks there are, but not on how many nodes."""
    has_local_rank = _TORCH.local_task in os.environ
    address = os.environ.get("MASTER_ADDR", _LOOPBACK[0] if has_local_rank else None)
    if address in _LOOPBACK:  # No other node could reach that.
        return ranks
    return max(local_rank + 1, min(ranks, _visible_gpus())) if has_local_rank else 1


def _visible_gpus() -> int:
    """Counted without CUDA, which must not start before a launcher forks."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return len(re.findall(r"[^,\s]+", visible))
    return len(list(Path("/dev").glob("nvidia[0-9]*")))


def find_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if rank is None or world_size is None:
        found = process_group() or (
            environment_number("RANK", 0),
            environment_number("WORLD_SIZE", 1),
        )
        if rank is None:
            if world_size not in (None, 1) and found[1] == 1 and "RANK" not in os.environ:
                raise OptionError(f"world_size={world_size} needs a rank: pass one, or set RANK")
            rank = 0 if world_size == 1 else found[0]
        if world_size is None:
            world_size = found[1]
    if rank >= world_size:
        raise OptionError(f"rank must be below world_size; got {rank} and {world_size}")
    return rank, world_size


def local_rank() -> int | None:
    """This rank's number on its node. A task that may be a job of its own has none."""
    if "LOCAL_RANK" in os.environ:
        return environment_number("LOCAL_RANK", 0)
    launch = find_launch()
    is_rank = (process_group() or (0, environment_number("WORLD_SIZE", 1)))[1] > 1
    return launch.local_task if is_rank else None


def doubt_about_rank() -> str | None:
    """What to tell a task that srun or mpirun started among others, and nothing gave a rank."""
    if process_group() or "RANK" in os.environ:
        return None
    launch = find_launch()
    variables = variables_of(launch)
    if launch.tasks == 1 or variables.task == "RANK":
        return None
    return (
        f"{launch.launcher} started {launch.tasks} tasks, but there is no process group and no "
        "RANK, so each one acts as rank 0: with one seed they play the same games, on the first "
        "GPU that they see. If they are ranks of one job, call "
        "torch.distributed.init_process_group first, or set "
        f"RANK=${variables.task} and WORLD_SIZE=${variables.tasks} in each. If they are separate "
        "jobs, set RANK=0"
    )


def warn_of_doubtful_rank(rank: int | None, world_size: int | None) -> None:
    if rank is None and world_size != 1 and (doubt := doubt_about_rank()):
        warn(doubt)
