import signal
from pathlib import Path

import pytest
import torch

from refgame import train
from support.helpers import finish, fork_python, start_python, start_torchrun
from support.serving import service

EXAMPLES = Path(__file__).parents[2] / "examples"
RUN = """
    import os, runpy, signal, sys, torch

    def then_die(function, count):
        def call(*arguments, **options):
            result = function(*arguments, **options)
            if not calls.pop():
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        calls = list(range(count))
        return call

    if when := os.environ.get("DIE"):
        module, name, count = when.split()
        setattr(eval(module), name, then_die(getattr(eval(module), name), int(count)))
    sys.argv = sys.argv[1:]
    sys.path.insert(0, os.path.dirname(sys.argv[0]))
    runpy.run_path(sys.argv[0], run_name="__main__")
"""
SHORT = ["--steps=24", "--validate-every=8", "--batch-size=16"]


def run(script, *arguments, status=0, start=fork_python, **environment):
    process = start(RUN, EXAMPLES / script, *arguments, CUDA_VISIBLE_DEVICES="", **environment)
    output, errors = finish(process, 900)
    assert process.returncode == status, errors
    return output


def weights(folder):
    saved = torch.load(folder / "last.pt", weights_only=True)
    assert saved["values"]["step"] == 24
    return torch.cat([value.flatten() for value in saved["states"]["agents"].values()])


@pytest.fixture(scope="module")
def unbroken(demo_root, tmp_path_factory):
    """In a fresh interpreter, which shares no hash seed or other state with the later runs."""
    out = tmp_path_factory.mktemp("unbroken")
    flags = ["--data", demo_root, "--out", out, *SHORT]
    run("train.py", *flags, start=start_python, REFGAME_CACHE_DIR=str(out / "cache"))
    return weights(out)


def test_a_run_that_is_killed_again_and_again_ends_with_the_same_weights(
    demo_root, tmp_path, unbroken
):
    flags = ["--data", demo_root, "--out", tmp_path, *SHORT]
    # In mid-step, with a checkpoint written but not yet renamed, and between `best` and `last`.
    for moment in ("torch.autograd backward 11", "torch save 1", "os link 1"):
        run("train.py", *flags, DIE=moment, status=-signal.SIGKILL)
    run("train.py", *flags)
    assert torch.equal(weights(tmp_path), unbroken)
    assert not list(tmp_path.glob(".*"))


def test_the_service_gives_the_same_weights(demo_root, tmp_path, unbroken):
    with service(f"demo={demo_root}", "--pixels=48") as running:
        run("train.py", "--data", running.wait().url, "--out", tmp_path, *SHORT)
    assert torch.equal(weights(tmp_path), unbroken)


def test_it_runs_under_torchrun(demo_root, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    job = start_torchrun(2, EXAMPLES / "train.py", "--data", demo_root, "--out", tmp_path, *SHORT)
    output, errors = finish(job)
    assert (job.returncode, output.count("waiting for data")) == (0, 1), errors
    assert weights(tmp_path).isfinite().all()


def test_the_agents_learn_to_communicate(demo_root, tmp_path):
    run("train.py", "--data", demo_root, "--out", tmp_path)
    final = train.RunFolder(tmp_path).load()["history"][-1]
    assert final["new instances"] >= 0.8
    assert final["new instances, shuffled"] == pytest.approx(0.25, abs=0.06)
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")


def test_both_steps_from_utils_dreamer_train(demo_root):
    output = run("from_utils_dreamer.py", "--data_root", demo_root, "--cuda=0", "--n_games=3")
    assert [line.split(":")[0] for line in output.splitlines()] == [
        "by_one_import",
        "by_the_native_api",
    ]
