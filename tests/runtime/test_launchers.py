"""The variables are those that the real launchers set, with other numbers."""

import os
import subprocess
import sys
import warnings

import pytest
import torch

import refgame as rg
from refgame._cli.main import main
from refgame._kernels.devices.choose import find_device
from refgame._runtime.launchers import Launch, find_launch
from refgame._runtime.limits import default_threads, share_of_free_memory
from refgame.train import RunFolder
from support.helpers import assert_same_batches
from support.playing import make

OTHER = "Lightning or another launcher"
SBATCH = "SLURM_JOB_ID=9 SLURM_NTASKS=8 SLURM_TASKS_PER_NODE=8 SLURM_PROCID=0 SLURM_LOCALID=0"
SRUN = (
    f"{SBATCH} SLURM_STEP_NUM_TASKS=11 SLURM_STEP_TASKS_PER_NODE=4(x2),3 SLURM_NODEID=1 "
    "SLURM_PROCID=6 SLURM_LOCALID=2 SLURM_CPUS_ON_NODE=32"
)
ONE_TASK_A_NODE = f"{SBATCH} SLURM_STEP_NUM_TASKS=2 SLURM_STEP_TASKS_PER_NODE=1(x2)"
TORCHRUN = "TORCHELASTIC_RUN_ID=x RANK=6 WORLD_SIZE=8 LOCAL_RANK=2 LOCAL_WORLD_SIZE=4"
LIGHTNING = "WORLD_SIZE=8 LOCAL_RANK=2 NODE_RANK=0 MASTER_ADDR=127.0.0.1"
OPEN_MPI = (
    "OMPI_COMM_WORLD_RANK=6 OMPI_COMM_WORLD_SIZE=8 OMPI_COMM_WORLD_LOCAL_RANK=2 "
    "OMPI_COMM_WORLD_LOCAL_SIZE=4"
)
MPICH = "PMI_RANK=6 PMI_SIZE=8 MPI_LOCALRANKID=2 MPI_LOCALNRANKS=4"


@pytest.fixture
def launched(monkeypatch):
    def launch(variables):
        for pair in variables.split():
            monkeypatch.setenv(*pair.split("="))

    return launch


@pytest.fixture
def root(monkeypatch, tmp_path):
    """Stands in for the folder that holds /proc and /sys."""
    monkeypatch.setattr("refgame._runtime.limits._ROOT", tmp_path)
    return tmp_path


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.mark.parametrize(
    ("variables", "launch", "gpu"),
    [
        ("", Launch(), 0),
        (TORCHRUN, Launch("torchrun", 6, 8, 2, 4), 2),
        (LIGHTNING, Launch(OTHER, 0, 8, 2, 8), 2),
        (f"{LIGHTNING} MASTER_ADDR=a CUDA_VISIBLE_DEVICES=0,1,2,3", Launch(OTHER, 0, 8, 2, 4), 2),
        ("RANK=6 WORLD_SIZE=8 MASTER_ADDR=first-pod", Launch(OTHER, 6, 8, 0, 1), 0),
        (SBATCH, Launch(), 0),
        (f"{SBATCH} SLURM_ARRAY_TASK_ID=3 SLURM_ARRAY_TASK_COUNT=8", Launch(), 0),
        (SRUN, Launch("srun", 6, 11, 2, 4), 0),
        (f"{SRUN} RANK=6 WORLD_SIZE=11", Launch("srun", 6, 11, 2, 4), 2),
        (f"{SRUN} SLURM_NODEID=2 SLURM_PROCID=10", Launch("srun", 10, 11, 2, 3), 0),
        (f"{ONE_TASK_A_NODE} {TORCHRUN}", Launch("torchrun", 6, 8, 2, 4), 2),
        (f"{ONE_TASK_A_NODE} {LIGHTNING}", Launch(OTHER, 0, 8, 2, 8), 2),
        (f"{ONE_TASK_A_NODE} {OPEN_MPI}", Launch("Open MPI", 6, 8, 2, 4), 0),
        (f"{OPEN_MPI} RANK=6 WORLD_SIZE=8 LOCAL_WORLD_SIZE=4", Launch("Open MPI", 6, 8, 2, 4), 2),
        (MPICH, Launch("MPICH or Intel MPI", 6, 8, 2, 4), 0),
    ],
)
def test_each_launcher_is_read(launched, monkeypatch, variables, launch, gpu):
    launched(variables)
    answers = {
        "current_accelerator": torch.device("cuda"),
        "device_count": 4,
        "current_device_index": 0,
    }
    for name, value in answers.items():
        monkeypatch.setattr(torch.accelerator, name, lambda value=value, **_: value)
    assert (find_launch(), find_device(None).index) == (launch, gpu)


@pytest.mark.parametrize("has_terminal", [True, False])
def test_an_srun_inside_a_shell_from_srun_has_all_of_its_tasks(launched, has_terminal):
    ours, theirs = os.openpty() if has_terminal else reversed(os.pipe())
    with subprocess.Popen(["cat"], stdin=theirs, stderr=subprocess.DEVNULL) as task:
        launched(f"{SRUN} SLURM_PTY_PORT=4000 SLURM_TASK_PID={task.pid}")
        found = find_launch()
        os.close(ours)
        os.close(theirs)
    assert found == (Launch() if has_terminal else Launch("srun", 6, 11, 2, 4))


def test_a_garbled_variable_is_named(launched):
    launched(f"{SRUN} SLURM_STEP_TASKS_PER_NODE=4x2")
    with pytest.raises(rg.OptionError, match=r"SLURM_STEP_TASKS_PER_NODE .* got '4x2'"):
        find_launch()


@pytest.mark.parametrize(
    ("variables", "advice"),
    [(SRUN, "SLURM_PROCID"), (OPEN_MPI, "OMPI_COMM_WORLD_RANK"), (MPICH, "PMI_RANK")],
)
def test_tasks_without_a_rank_keep_their_games_and_are_warned(
    catalog, launched, tmp_path, variables, advice
):
    alone = list(make(catalog))
    launched(variables)
    with pytest.warns(rg.RefgameWarning, match=rf"play the same games.*RANK=\${advice}"):
        assert_same_batches(list(make(catalog)), alone)
    with pytest.warns(rg.RefgameWarning, match="acts as rank 0"):
        RunFolder(tmp_path).save(0)
    with warnings.catch_warnings(action="error"):
        assert_same_batches(list(make(catalog, world_size=1)), alone)
        launched("RANK=0")
        assert_same_batches(list(make(catalog)), alone)


@pytest.mark.parametrize(
    ("variables", "cores", "threads"),
    [
        (SBATCH, 12, 12),
        (TORCHRUN, 12, 3),
        (LIGHTNING, 32, 4),
        (SRUN, 32, 8),
        (SRUN, 8, 8),
        (SRUN, 16, 8),  # Two tasks are bound to each socket.
        (SRUN, 2, 2),
        (f"{SRUN} LOCAL_WORLD_SIZE=4", 8, 8),
        (f"{ONE_TASK_A_NODE} SLURM_CPUS_ON_NODE=64 {TORCHRUN}", 32, 8),
    ],
)
def test_only_shared_cores_are_divided(launched, monkeypatch, root, variables, cores, threads):
    launched(variables)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cores)), raising=False)
    assert default_threads() == threads


@pytest.mark.parametrize("variables", [SRUN, OPEN_MPI, TORCHRUN])
@pytest.mark.parametrize(
    ("group", "memory", "threads"), [("job", 1000, 2), ("job/task_2", 4000, 8)]
)
def test_only_shared_limits_are_divided(
    launched, monkeypatch, root, variables, group, memory, threads
):
    launched(variables)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    files = {
        "proc/meminfo": "MemAvailable: 100 kB\n",
        "proc/self/cgroup": "0::/job/task_2\n",
        f"proc/{os.getpid()}/environ": variables.replace(" ", "\0"),
        f"proc/{os.getpid()}/status": "PPid:\t1\n",
        "proc/1/environ": "HOME=/\0",
        "proc/1/cgroup": "0::/job/launcher\n",
        f"sys/fs/cgroup/{group}/memory.max": "4000\n",
        f"sys/fs/cgroup/{group}/cpu.max": "800000 100000\n",
    }
    write(root, files)
    assert (share_of_free_memory(), default_threads()) == (memory, threads)
    write(root, {"proc/meminfo": "MemAvailable: 2 kB\n"})
    assert share_of_free_memory() == 512


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_launcher_is_found_behind_a_wrapper_script():
    # The module alone, since importing torch would take seconds.
    code = (
        "import sys, types; package = sys.modules['refgame'] = types.ModuleType('refgame'); "
        f"package.__path__ = {list(rg.__path__)}; "
        "from refgame._runtime.limits import _launching_process, find_launch; "
        "print(_launching_process(find_launch()))"
    )
    command = ["env", *OPEN_MPI.split(), "sh", "-c", '"$0" -c "$1"; true', sys.executable, code]
    assert int(subprocess.check_output(command)) == os.getpid()


def test_threads_are_shared_out_after_a_late_launch(paired_root, launched, monkeypatch, root):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    catalog = rg.Catalog.open(paired_root, cache_dir=None)
    loader = make(catalog)
    launched(LIGHTNING)
    loader.batch(0)
    assert catalog._opened.stores.threads == catalog._opened.stores.workers.count == 2


def test_doctor_shows_what_was_found(launched, monkeypatch, capsys):
    monkeypatch.setattr("refgame._cli.doctor._checks", lambda _: ())
    launched(SRUN)
    assert main(["doctor"]) == 0
    output = " ".join(capsys.readouterr().out.split())
    assert "launcher: srun task 6 of 11 on this node 2 of 4 plays as rank 0 of 1" in output
    assert "no process group" in output
