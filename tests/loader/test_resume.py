import json
import multiprocessing
import pickle
import shutil

import pytest
import torch

import refgame as rg
from support.helpers import assert_same_batches, finish, run_python, start_torchrun
from support.playing import games_of, make


def steps(loaders, epochs):
    """Runs ranks in step, as a trainer that calls `set_epoch` would."""
    for epoch in range(loaders[0].epoch, epochs):
        for loader in loaders:
            loader.sampler.set_epoch(epoch)
        for batches in zip(*loaders, strict=True):
            yield [game for batch in batches for game in games_of(batch)]


@pytest.mark.parametrize("distractors", ["classes", "batch"])
@pytest.mark.parametrize(
    ("before", "after"), [((4, 1), (4, 1)), ((3, 2), (2, 5)), ((11, 1), (7, 3))]
)
def test_resuming_at_every_step_loses_and_repeats_nothing(catalog, distractors, before, after):
    def ranks(batch_size, world_size):
        game = rg.Game(3, distractors=distractors)
        return [
            make(catalog, batch_size, game, rank=r, world_size=world_size)
            for r in range(world_size)
        ]

    unbroken = [game for step in steps(ranks(5, 1), 2) for game in step]
    first, played = ranks(*before), []
    for step in steps(first, 2):
        played += step
        (state,) = {json.dumps(loader.state_dict()) for loader in first}
        resumed = ranks(*after)
        for loader in resumed:
            loader.load_state_dict(json.loads(state))
        assert played + [game for step in steps(resumed, 2) for game in step] == unbroken


def test_a_trainer_saved_at_an_epochs_last_step_replays_nothing(catalog):
    first, resumed = make(catalog), make(catalog)
    list(first)
    resumed.load_state_dict(first.state_dict())
    resumed.set_epoch(0)
    assert list(resumed) == []
    resumed.set_epoch(1)
    assert_same_batches(resumed, first)


def after_two_steps(catalog):
    loader = make(catalog)
    batches = iter(loader)
    next(batches), next(batches)
    return loader.state_dict(), batches


@pytest.mark.parametrize(
    "order", ["iter load set", "load iter set", "set iter next load", "load peek"]
)
def test_a_loaded_position_holds_in_any_order_of_calls(catalog, order):
    (state, rest), loader = after_two_steps(catalog), make(catalog)
    batches = loader
    for call in order.split():
        if call == "iter":
            batches = iter(loader)
        elif call in ("next", "peek"):
            next(iter(batches))
        elif call == "load":
            loader.load_state_dict(state)
            assert loader.state_dict() == state
        else:
            loader.set_epoch(0)
    assert_same_batches(batches, rest)
    assert len(list(loader)) == len(loader) == 6


def test_a_resumed_epoch_with_no_full_step_left_just_ends(catalog):
    loader = make(catalog, 20, drop_last=True)
    loader.load_state_dict(after_two_steps(catalog)[0])
    assert (list(loader), loader.epoch) == ([], 1)


def test_version_1_is_pinned_and_survives_moving_the_data(catalog, paired_root, tmp_path):
    saved = {
        "version": 1,
        "epoch": 0,
        "games_done": 8,
        "data": "60 items in 6 classes, 881e93e30bd8018d",
        "rules": "Game(candidates=3)",
        "seed": 0,
        "games": 22,
    }
    state, rest = after_two_steps(catalog)
    moved = make(rg.Catalog.open(shutil.copytree(paired_root, tmp_path / "moved")))
    moved.load_state_dict(saved)
    assert state == saved
    assert_same_batches(moved, rest)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda c: make(c, seed=1), "its seed is 0, but this loader's is 1"),
        (lambda c: make(c, games=23), "its games is 22, but this loader's is 23"),
        (
            lambda c: make(c, game=rg.Game(5)),
            r"'Game\(candidates=3\)', but .* 'Game\(candidates=5\)'",
        ),
        (lambda c: make(c.split(classes=1)[0]), "'60 items in 6 classes, .*', but .* '50 items"),
        (lambda c: make(c, game=rg.FixedGames.sample(c, rg.Game(3), 22)), "a sampler whose games"),
    ],
)
def test_a_state_from_other_games_is_refused(catalog, other, message):
    with pytest.raises(rg.StateError, match=message):
        other(catalog).load_state_dict(make(catalog).state_dict())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: {}, "lacks 'version'"),
        (lambda state: None, "not a loader's state"),
        (lambda state: state | {"version": 2}, "needs a newer refgame"),
        (lambda state: state | {"games_done": 23}, "games_done must be"),
    ],
)
def test_a_damaged_state_is_refused(catalog, change, message):
    with pytest.raises(rg.StateError, match=message):
        make(catalog).load_state_dict(change(make(catalog).state_dict()))


def play(loader):
    return [games_of(batch) for batch in loader]


def test_a_pickled_loader_works_in_a_spawned_process(catalog):
    loader = make(catalog)
    play(loader)
    loader.load_state_dict(after_two_steps(catalog)[0])
    assert len(pickle.dumps(loader)) < 20_000
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(play, (loader,)) == play(loader)


def test_a_busy_loader_works_after_a_fork(paired_root):
    code = """
        import os, sys, refgame as rg

        catalog = rg.Catalog.open(sys.argv[1], memory=0, cache_dir=None)
        loader = rg.GameLoader(catalog, rg.Game(), 16, games=96, device="cpu")
        sums = lambda batches: [batch.candidates.numpy().sum() for batch in batches]
        expected = sums(loader.batch(step) for step in range(6))
        for _ in range(10):
            loader.set_epoch(0)
            next(batches := iter(loader))
            if not (child := os.fork()):
                rest = sums(batches)
                loader.set_epoch(0)
                os._exit(not (rest == expected[1:] and sums(loader) == expected))
            assert os.waitpid(child, 0)[1] == 0
    """
    run_python(code, paired_root)


JOB = """
import json, os, pathlib, signal, sys
import torch.distributed as dist
import refgame as rg
from support.playing import games_of, make

data, work, kill_after = sys.argv[1], pathlib.Path(sys.argv[2]), int(sys.argv[3])
loader = make(rg.Catalog.open(data), 2)
dist.init_process_group("gloo")
if (work / "state").exists():
    loader.load_state_dict(json.loads((work / "state").read_text()))
while loader.epoch < 3:
    for batch in loader:
        everyone = [None] * dist.get_world_size()
        dist.all_gather_object(everyone, games_of(batch))
        if dist.get_rank() == 0:
            with open(work / "played", "a") as log:
                log.writelines(json.dumps(game) + "\\n" for games in everyone for game in games)
            (work / "state").write_text(json.dumps(loader.state_dict()))
        dist.barrier()
        if loader.stats.batches == kill_after:
            os.kill(os.getpid(), signal.SIGKILL)
dist.destroy_process_group()
"""


def test_two_killed_ranks_resume_as_three(catalog, paired_root, tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    finish(start_torchrun(2, tmp_path / "job.py", paired_root, tmp_path, 8))
    state = json.loads((tmp_path / "state").read_text())
    assert (state["epoch"], state["games_done"]) == (1, 8)
    job = start_torchrun(3, tmp_path / "job.py", paired_root, tmp_path, 0)
    errors = finish(job)[1]
    assert job.returncode == 0, errors
    played = [json.loads(line) for line in (tmp_path / "played").read_text().splitlines()]
    assert played == [game for step in steps([make(catalog)], 3) for game in step]


def test_what_eggs_trainer_does(catalog, device):
    loader = make(catalog)
    loader.sampler.set_epoch(3)
    kept = [rg.Batch(*batch).to(device) for batch in loader]
    assert {tensor.device.type for tensor in (*kept[0][:3], *kept[0].info.values())} == {device}
    assert_same_batches(kept, [loader.batch(step, epoch=3) for step in range(len(loader))])
    assert len(torch.cat([batch.target for batch in kept])) == len(loader.dataset)
