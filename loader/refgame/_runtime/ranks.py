"""Finds this process's rank."""

import os

from .._errors import OptionError, warn
from .launchers import environment_number, find_launch, process_group, variables_of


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
