import os

import pytest

from refgame._options import byte_count
from refgame._runtime.limits import default_threads, free_memory

VERSION_2 = {
    "proc/self/cgroup": "0::/job/step\n",
    "sys/fs/cgroup/job/step/memory.max": "max\n",
    "sys/fs/cgroup/job/memory.max": "5000\n",
    "sys/fs/cgroup/job/memory.stat": "anon 1000\nfile 3900\n",
    "sys/fs/cgroup/job/step/cpu.max": "max 100000\n",
    "sys/fs/cgroup/job/cpu.max": "250000 100000\n",
}
VERSION_1 = {
    "proc/self/cgroup": "5:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n1:pids:/\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "5000\n",
    "sys/fs/cgroup/memory/memory.stat": "cache 3900\ntotal_rss 1000\n",
    "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "250000\n",
    "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
}
SHARED_2 = {"sys/fs/cgroup/job/memory.stat": "anon 1000\nfile 3900\nshmem 2500\n"}
SHARED_1 = {"sys/fs/cgroup/memory/memory.stat": "shmem 7\ntotal_rss 1000\ntotal_shmem 2500\n"}
HIGH = {"sys/fs/cgroup/job/memory.high": "3000\n"}
HIDDEN_PARENT = {"sys/fs/cgroup/memory/memory.stat": "hierarchical_memory_limit 900\n"}


@pytest.mark.parametrize(
    ("files", "memory", "threads"),
    [
        ({}, 10_240, 64),
        (VERSION_2, 4000, 3),
        (VERSION_1, 4000, 3),
        (VERSION_2 | SHARED_2, 1500, 3),
        (VERSION_1 | SHARED_1, 1500, 3),
        (VERSION_2 | HIGH, 2000, 3),
        (VERSION_2 | HIGH | {"sys/fs/cgroup/job/memory.max": "max\n"}, 2000, 3),
        (VERSION_2 | HIGH | SHARED_2, 0, 3),
        (VERSION_1 | HIDDEN_PARENT, 900, 3),
    ],
)
def test_cgroups_bound_memory_and_threads(tmp_path, monkeypatch, files, memory, threads):
    monkeypatch.setattr("refgame._runtime.limits._ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    for name, text in {"proc/meminfo": "MemFree: 2 kB\nMemAvailable: 10 kB\n", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert free_memory() == memory
    assert default_threads() == threads


def test_a_nodes_ranks_share_its_cores(monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4096")
    assert default_threads() == 1


@pytest.mark.parametrize(
    ("size", "count"), [("2GB", 2 * 10**9), ("1.5 kib", 1536), ("7", 7), (2e3, 2000), (0, 0)]
)
def test_sizes_are_read_in_bytes(size, count):
    assert byte_count("memory", size) == count
