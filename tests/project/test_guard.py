"""The guard's decisions. Its measurements are benchmarks, and so are not tested here."""

import subprocess

import pytest

from benchmarks.guard import baseline
from benchmarks.guard.player import CASES


def verdict(*speeds):
    """The first case runs at these speeds in one pair of processes after another."""
    asked, pairs = [], iter(speeds)

    def measure(cases):
        asked.append(list(cases))
        speed = next(pairs)
        return {case: [speed if case == CASES[0] else 1.0] * 5 for case in cases}

    return baseline.judge(measure), asked


def test_equal_speed_passes_at_once():
    assert verdict(0.98) == ([], [list(CASES)])


def test_one_unlucky_process_is_measured_again_and_passes():
    slow, asked = verdict(0.75, 1.0, 1.0)
    assert not slow
    assert asked[1:] == [[CASES[0]]] * 2


def test_a_loss_of_a_fifth_fails_in_spite_of_one_lucky_process():
    assert verdict(0.8, 1.0, 0.8)[0] == [CASES[0]]


def test_a_commit_is_exported_only_if_git_has_it(tmp_path, monkeypatch):
    monkeypatch.setattr(baseline, "CHECKOUT", clone := tmp_path / "clone")
    for package in baseline.PACKAGES:
        (clone / package).mkdir(parents=True)
        (clone / package / "code.py").write_text("old")
    assert not baseline.export("HEAD", tmp_path / "out")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    try:
        for command in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "x"]):
            subprocess.run(["git", *command], cwd=clone, check=True, capture_output=True)
    except FileNotFoundError:
        pytest.skip("needs git")
    (clone / "loader/code.py").write_text("new")
    assert not baseline.export("0" * 40, tmp_path / "out")
    assert baseline.export("HEAD", tmp_path / "out")
    assert (tmp_path / "out/loader/code.py").read_text() == "old"
