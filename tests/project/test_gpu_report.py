"""The GPU report, rehearsed on the CPU."""

import os
import re
import subprocess
import sysconfig
import tomllib
import venv
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def find_benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)


def bare_python(folder):
    """A new environment with links to the core dependencies, Triton and pytest, and no more."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    core = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    wanted, seen = [Requirement(text) for text in [*core, "triton", "pytest"]], set()
    while wanted:
        need = wanted.pop()
        if need.name in seen or (need.marker and not need.marker.evaluate({"extra": ""})):
            continue
        seen.add(need.name)
        try:
            found = distribution(need.name)
        except PackageNotFoundError:
            continue
        wanted += map(Requirement, found.requires or [])
        for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(found.locate_file(top))
    return folder / "bin" / "python"


def test_the_whole_report_runs_from_a_bare_checkout(tmp_path):
    from benchmarks.gpu_report.steps import CASES

    python, report = bare_python(tmp_path / "venv"), tmp_path / "report.txt"
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    options = {
        "cwd": ROOT,
        "env": environment | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"},
    }
    for absent in ("refgame", "hypothesis"):
        assert subprocess.run([python, "-c", f"import {absent}"], **options).returncode
    command = ["-m", "benchmarks.gpu_report", "--device=cpu", "--small", f"--out={report}"]
    status = subprocess.run([python, *command], **options).returncode
    text = report.read_text()
    assert status == 0, text
    summary = text.partition("== summary")[2]
    assert re.findall("(.+): passed", summary) == ["doctor", *CASES, "gpu tests"]
    assert summary.count("not judged") == 2
    # These files import hypothesis, or start the service.
    for file in ("test_loader", "test_decoders", "test_client"):
        assert re.search(rf"{file}\.py::\S+cuda\S+ SKIPPED", text)


def test_the_report_goes_on_after_a_failure_and_a_hang(tmp_path):
    from benchmarks.gpu_report.steps import Step, run_steps

    report = tmp_path / "report.txt"
    deaf = "import signal, time; signal.signal(2, signal.SIG_IGN); print('stuck'); time.sleep(99)"
    saved = f"assert 'stuck' in open({str(report)!r}).read()"
    steps = [
        Step("fails", 1, ["-c", "1 / 0"]),
        Step("hangs", 1, ["-c", deaf]),
        Step("reads", 9, ["-c", saved]),
    ]
    assert not run_steps(steps, report, seconds=55)
    body, _, summary = report.read_text().partition("== summary\n")
    assert "ZeroDivisionError" in body
    assert summary.splitlines() == [
        "fails: FAILED with status 1",
        "hangs: OUT OF TIME",
        "reads: passed",
        "No target was measured.",
    ]


@pytest.mark.parametrize(("is_met", "word"), [(True, "met"), (False, "MISSED")])
def test_a_target_is_stated_with_its_figure(capsys, is_met, word):
    from benchmarks.gpu_report.cuda import Figure, _judge

    setting = SimpleNamespace(device=SimpleNamespace(type="cuda"), small=False)
    _judge(setting, "quick", is_met, Figure("", [120.0], "µs"))
    assert capsys.readouterr().out == f"target: quick: {word}, with 120 µs\n"
