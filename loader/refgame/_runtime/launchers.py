"""Reads how this process was started: its rank, and how many like it share the node."""

import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

from .._errors import OptionError, warn

SRUN = "srun"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Launch(NamedTuple):
    """What a launcher says that it started. Its tasks may be one job's ranks, or separate jobs."""

    launcher: str | None = None
    task: int = 0
    tasks: int = 1
    local_task: int = 0
    local_tasks: int = 1


class Variables(NamedTuple):
    """The environment variables in which a launcher gives the numbers of a `Launch`."""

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
    # Only srun sets the step's variables. SLURM_NTASKS is also set in a one-process batch script.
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


def _stated_rank() -> tuple[int, int]:
    """The rank and world size, from torch's group or else from its variables."""
    group = process_group()
    if group:
        return group
    return environment_number(_TORCH.task, 0), environment_number(_TORCH.tasks, 1)


def find_launch() -> Launch:
    """Looks anew each time, as Lightning launches the other ranks only when training starts."""
    rank, ranks = _stated_rank()
    local_ranks = environment_number(_TORCH.local_tasks, 0)
    cluster = _cluster_launch()
    # If torch's numbers say more, the cluster's tasks are launchers themselves, as when srun
    # starts one torchrun on each node.
    if cluster and ranks <= cluster.tasks and local_ranks in (0, cluster.local_tasks):
        return cluster
    own_local_rank = environment_number(_TORCH.local_task, 0)
    if local_ranks:
        name = "torchrun" if "TORCHELASTIC_RUN_ID" in os.environ else _TORCH.local_tasks
        return Launch(name, rank, ranks, own_local_rank, local_ranks)
    if ranks > 1:
        local_ranks = _estimate_local_ranks(ranks, own_local_rank)
        return Launch("Lightning or another launcher", rank, ranks, own_local_rank, local_ranks)
    return Launch()


def variables_of(launch: Launch) -> Variables:
    return _CLUSTER_LAUNCHERS.get(launch.launcher or "", _TORCH)


def _cluster_launch() -> Launch | None:
    for name, variables in _CLUSTER_LAUNCHERS.items():
        if not os.environ.get(variables.local_tasks):
            continue
        if name == SRUN and _is_in_srun_shell():
            return None  # `srun --pty` gives a shell to one task, and the others sit idle.
        local_tasks = (
            _step_tasks() if name == SRUN else environment_number(variables.local_tasks, 1)
        )
        return Launch(
            name,
            environment_number(variables.task, 0),
            environment_number(variables.tasks, 1),
            environment_number(variables.local_task, 0),
            max(1, local_tasks),
        )
    return None


def _is_in_srun_shell() -> bool:
    """The tasks of an srun inside such a shell inherit its variable, but not its terminal."""
    if "SLURM_PTY_PORT" not in os.environ:
        return False
    task = environment_number("SLURM_TASK_PID", os.getpid())
    return os.path.realpath(f"/proc/{task}/fd/0").startswith("/dev/pts/")


def _step_tasks() -> int:
    """This node's tasks. In Slurm's list, "4(x2),3" is two nodes of four, and one of three."""
    name = _CLUSTER_LAUNCHERS[SRUN].local_tasks
    nodes_to_skip = environment_number("SLURM_NODEID", 0)
    tasks = 1
    for entry in os.environ[name].split(","):
        match = re.fullmatch(r"(?P<tasks>\d+)(?:\(x(?P<nodes>\d+)\))?", entry.strip())
        if not match:
            raise OptionError(
                f"the environment variable {name} must be like '4(x2),3'; got {os.environ[name]!r}"
            )
        tasks = int(match["tasks"])
        nodes_to_skip -= int(match["nodes"] or 1)
        if nodes_to_skip < 0:
            break
    return tasks


def _estimate_local_ranks(ranks: int, own_local_rank: int) -> int:
    """Lightning says how many ranks there are, but not on how many nodes."""
    address = os.environ.get("MASTER_ADDR")
    if address in _LOOPBACK:  # No other node could reach that.
        return ranks
    if _TORCH.local_task not in os.environ:
        return 1
    if address is None:  # Ranks on several nodes would need an address.
        return ranks
    return max(own_local_rank + 1, min(ranks, _visible_gpus()))


def _visible_gpus() -> int:
    """Counted without CUDA, which must not start before a launcher forks."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        return len(re.findall(r"[^,\s]+", visible))
    return len(list(Path("/dev").glob("nvidia[0-9]*")))


def find_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """Fills in whichever of the two the user left out."""
    if rank is None:
        rank = _rank_among(world_size)
    if world_size is None:
        _, world_size = _stated_rank()
    if rank >= world_size:
        raise OptionError(f"rank must be below world_size; got {rank} and {world_size}")
    return rank, world_size


def _rank_among(world_size: int | None) -> int:
    if world_size == 1:
        return 0
    rank, stated_size = _stated_rank()
    if world_size is not None and stated_size == 1 and _TORCH.task not in os.environ:
        raise OptionError(f"world_size={world_size} needs a rank: pass one, or set RANK")
    return rank


def local_rank() -> int | None:
    """This rank's number on its node. A task that may be a job of its own has none."""
    if _TORCH.local_task in os.environ:
        return environment_number(_TORCH.local_task, 0)
    _, world_size = _stated_rank()
    return find_launch().local_task if world_size > 1 else None


def doubt_about_rank() -> str | None:
    """A warning for a task that srun or mpirun started among others, if nothing gave it a rank."""
    if process_group() or _TORCH.task in os.environ:
        return None
    launch = find_launch()
    variables = variables_of(launch)
    if launch.tasks == 1 or variables == _TORCH:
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
    if rank is None and world_size != 1:
        doubt = doubt_about_rank()
        if doubt:
            warn(doubt)
