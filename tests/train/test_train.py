import argparse
import errno
import json
import math
import os
import random
import shutil

import numpy as np
import pytest
import torch
from torch import nn

import refgame as rg
from refgame import train
from support.helpers import finish, run_python, start_torchrun


def network():
    return nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Dropout(), nn.Linear(3, 1))


def flags(model):
    return [parameter.requires_grad for parameter in model.parameters()]


@pytest.mark.parametrize(
    "select",
    [
        lambda model: [model, model[0]],
        lambda model: model.parameters(),
        lambda model: dict(model.named_parameters()),
        lambda model: torch.optim.SGD(model.parameters(), 1),
        lambda model: torch.optim.SGD(model.parameters(), 1).param_groups,
    ],
)
def test_frozen_gives_each_parameter_its_state_back(select):
    model = network()
    model[0].bias.requires_grad_(False)
    before, freezer = flags(model), train.frozen(select(model))

    @freezer
    def descend(depth):
        assert not any(flags(model))
        if not depth:
            raise KeyError
        descend(depth - 1)

    for _ in range(2):
        with pytest.raises(KeyError):
            descend(2)
        assert flags(model) == before


def test_freezes_may_be_undone_in_any_order_and_twice():
    weight = torch.ones(1, requires_grad=True)
    first, second = train.freeze(weight), train.freeze(weight)
    first(), first()
    assert not weight.requires_grad
    second()
    assert weight.requires_grad


@pytest.mark.parametrize("bad", ["name", 3, torch.ones(1, requires_grad=True) * 2])
def test_what_cannot_be_frozen_changes_nothing(bad):
    model = network()
    with pytest.raises(rg.OptionError):
        train.freeze(model, bad)
    assert all(flags(model))


def test_evaluating_gives_each_submodule_its_mode_back():
    model = network()
    model[1].eval()
    with train.evaluating(model, [model[2]]):
        with train.evaluating(model):
            pass
        assert not any(module.training for module in model.modules())
    assert [module.training for module in model.modules()] == [True, True, False, True, True]


def make_parts(catalog):
    optimizer = train.make_optimizer(model := network())
    return {
        "model": model,
        "optimizer": optimizer,
        "schedule": train.Schedule(optimizer, warmup=5, decay=0.9, plateau=0.5, patience=0),
        "loader": rg.GameLoader(catalog, rg.Game(), 4, pixels=rg.Pixels(2), device="cpu"),
        "generator": torch.Generator(),
    }


def go_on(parts, batches):
    noise = random.gauss() + np.random.normal() + torch.rand((), generator=parts["generator"])
    parts["optimizer"].zero_grad()
    (noise * parts["model"](next(batches).sender[:, 0, 0]).square().sum()).backward()
    parts["optimizer"].step()
    parts["schedule"].step()
    parts["schedule"].report(np.float64(0))
    return torch.cat([value.flatten() for value in parts["model"].state_dict().values()])


def test_a_checkpoint_continues_bit_for_bit(catalog, tmp_path):
    first, second = make_parts(catalog), make_parts(catalog)
    go_on(first, batches := iter(first["loader"]))
    train.save_checkpoint(tmp_path / "a.pt", **first, path="kept", scores=[np.float32(0.5)])
    expected = [go_on(first, batches) for _ in range(3)][-1]
    values = train.load_checkpoint(tmp_path / "a.pt", **second, epoch=0)
    assert values == {"epoch": 0, "path": "kept", "scores": [0.5]}
    batches = iter(second["loader"])
    assert torch.equal([go_on(second, batches) for _ in range(3)][-1], expected)


def test_parts_and_generators_may_be_left_out(catalog, tmp_path):
    first, second = make_parts(catalog), make_parts(catalog)
    go_on(first, iter(first["loader"]))
    train.save_checkpoint(tmp_path / "a.pt", **first)
    random.random()
    state = random.getstate()
    train.load_checkpoint(tmp_path / "a.pt", schedule=second["schedule"], restore_random=False)
    assert second["schedule"].rates == first["schedule"].rates
    assert (second["optimizer"].state, random.getstate()) == ({}, state)


def test_a_lone_parameter_is_restored_in_place(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    train.save_checkpoint("~/a.pt", scale=nn.Parameter(torch.tensor([2.0, 3.0])))
    train.load_checkpoint(tmp_path / "a.pt", scale=(scale := nn.Parameter(torch.zeros(2))))
    assert (scale.tolist(), scale.requires_grad) == ([2, 3], True)
    with pytest.raises(train.CheckpointError, match=r"for torch\.int64"):
        train.load_checkpoint(tmp_path / "a.pt", scale=torch.tensor([0, 0]))


def test_a_saved_schedule_says_which_options_it_overrides():
    first, second = (train.Schedule(train.make_optimizer(network()), decay=d) for d in (0.5, 0.9))
    with pytest.warns(rg.RefgameWarning, match=r"with decay=0.5 \(not 0.9\)$"):
        second.load_state_dict(first.state_dict())


def test_version_1_opens(tmp_path):
    generators = {
        "python": random.Random(1).getstate(),
        "numpy": ("MT19937", np.random.RandomState(1).get_state()[1].tolist(), 624, 0, 0.0),
        "torch": torch.Generator().manual_seed(1).get_state(),
        "cuda": torch.zeros(16, dtype=torch.uint8),
    }
    states = {"model": {"weight": torch.full((1, 1), 7.0)}}
    saved = {"version": 1, "states": states, "values": {"step": 3}, "random": [generators]}
    torch.save(saved, tmp_path / "a.pt")
    assert train.load_checkpoint(tmp_path / "a.pt", model=(m := nn.Linear(1, 1, False))) == {
        "step": 3
    }
    assert (m.weight.item(), np.random.rand()) == (7, np.random.RandomState(1).rand())


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (
            lambda p: train.save_checkpoint(p, opt=argparse.Namespace()),
            "holds a argparse.Namespace",
        ),
        (lambda p: train.save_checkpoint(p, hook=lambda: 0), "was not written"),
        (lambda p: train.save_checkpoint(p / "inside", step=1), "cannot write"),
        (lambda p: train.load_checkpoint(p, other=network()), r"no state for \['other'\]"),
        (lambda p: train.load_checkpoint(p, model=nn.Linear(1, 1)), "model in .* does not fit"),
        (lambda p: train.load_checkpoint(p, model={}), "nothing can be restored into"),
        (lambda p: train.load_checkpoint(p, parts={"model": network()}), "parts is a dict"),
        (lambda p: train.load_checkpoint(p, own=network().state_dict()), "own is a OrderedDict"),
        (lambda p: train.load_checkpoint(p, scale=torch.ones(1)), r"no state for \['scale'\]"),
        (lambda p: train.load_checkpoint(p, model=torch.ones(1)), "not a tensor of the shape"),
        (lambda p: train.load_checkpoint(p.with_name("absent.pt")), "cannot read .*absent.pt"),
    ],
)
def test_a_failure_is_named_and_harms_no_checkpoint(tmp_path, attempt, message):
    train.save_checkpoint(path := tmp_path / "a.pt", model=network())
    before = path.read_bytes()
    with pytest.raises(train.CheckpointError, match=message):
        attempt(path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


def test_loading_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save(Trap(), tmp_path / "a.pt")
    with pytest.raises(train.CheckpointError):
        train.load_checkpoint(tmp_path / "a.pt")
    assert not (tmp_path / "ran").exists()


def test_only_temporary_errors_are_retried(tmp_path, monkeypatch):
    faults, fsync = [errno.EIO, errno.ENOSPC, errno.ESTALE], os.fsync

    def unreliable(file):
        if faults:
            raise OSError(faults.pop(), "a fault")
        fsync(file)

    monkeypatch.setattr(os, "fsync", unreliable)
    with pytest.raises(train.CheckpointError, match=f"Errno {errno.ENOSPC}"):
        train.save_checkpoint(tmp_path / "a.pt", step=1)
    train.save_checkpoint(tmp_path / "a.pt", step=2)
    assert train.load_checkpoint(tmp_path / "a.pt") == {"step": 2}


def test_a_lasting_error_is_retried_three_times(tmp_path, monkeypatch):
    def failing(file):
        raise OSError(errno.EIO, "a fault")

    pauses = []
    monkeypatch.setattr(os, "fsync", failing)
    monkeypatch.setattr("time.sleep", pauses.append)
    with pytest.raises(train.CheckpointError, match=r"cannot write .* a fault"):
        train.save_checkpoint(tmp_path / "a.pt", step=1)
    assert pauses == [0.1, 1, 5]


@pytest.mark.parametrize(("best", "step"), [("max", 1), ("min", 4)])
def test_a_run_folder_prunes_and_survives_a_move(tmp_path, best, step):
    options = argparse.Namespace(lr=0.1, out=tmp_path)
    for number, score in enumerate([math.nan, 0.9, 0.5, None, 0.2, 0.3]):
        run = train.RunFolder(tmp_path / "run", options, keep=2, best=best)
        assert (run.resume() or {"step": -1})["step"] == number - 1
        run.save(number, score=score, model=network())
    moved = train.RunFolder(shutil.move(tmp_path / "run", tmp_path / "moved"))
    names = ["best.pt", "last.pt", "options.json", "step-00000004.pt", "step-00000005.pt"]
    assert sorted(os.listdir(moved.path)) == names
    assert [moved.load(which)["step"] for which in ("best", "last", 4)] == [step, 5, 4]
    with pytest.warns(rg.RefgameWarning, match="other options"):
        train.RunFolder(moved.path, {"lr": 0.2})
    assert json.loads((moved.path / "options.json").read_text()) == {
        "lr": 0.1,
        "out": str(tmp_path),
    }


def steps_in(run):
    return sorted(int(path.stem[5:]) for path in run.path.glob("step-*"))


@pytest.fixture
def used(tmp_path):
    run = train.RunFolder(tmp_path)
    for step, score in ((10, 0.1), (20, 0.9), (30, 0.5)):
        run.save(step, score=score)
    return train.RunFolder(tmp_path)


def test_a_new_run_cannot_save_over_an_old_one(used):
    for step in (10, 500):
        with pytest.raises(train.CheckpointError, match="holds an earlier run"):
            used.save(step)
    with pytest.raises(rg.OptionError, match="step=5"):
        used.save(40, step=5)
    assert used.load(np.int64(10))["score"] == 0.1


def test_options_are_recorded_without_what_varies_between_processes(tmp_path):
    train.RunFolder(tmp_path, {"main": network, "tags": set("cab"), "weights": {0: 1, "rest": 2}})
    assert json.loads((tmp_path / "options.json").read_text()) == {
        "main": "<function network>",
        "tags": ["a", "b", "c"],
        "weights": {"0": 1, "rest": 2},
    }


def test_a_run_that_goes_back_keeps_its_new_steps(used):
    used.load(10)
    for step in (11, 12):
        used.save(step)
    assert (steps_in(used), used.resume()["step"]) == ([10, 11, 12], 12)


def test_only_resuming_rewinds_the_generators(used):
    first = random.random()
    used.load("best")
    assert random.random() != first
    used.resume()
    assert random.random() == first


def test_lost_links_are_made_again(used):
    for name in ("last.pt", "best.pt"):
        (used.path / name).unlink()
    assert [used.resume()["step"], used.load("last")["step"], used.load("best")["step"]] == [30] * 3


@pytest.mark.parametrize("kept", [0, 100, -100])
def test_a_damaged_best_does_not_stop_the_run(used, kept):
    (used.path / "best.pt").write_bytes((used.path / "best.pt").read_bytes()[:kept])
    used.resume()
    with pytest.warns(rg.RefgameWarning, match="cannot read .*best.pt"):
        used.save(40, score=0.2)
    assert used.load("best")["step"] == 40


def test_ranks_without_a_process_group_are_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(rg.BackendError, match="init_process_group"):
        train.Averages().compute(across_ranks=True)
    with pytest.raises(rg.BackendError, match="init_process_group"):
        train.RunFolder(tmp_path).save(1)


JOB = """
import os, sys, torch
from refgame import train

torch.distributed.init_process_group("gloo")
rank = torch.distributed.get_rank()
train.seed_everything(rank)
run = train.RunFolder(sys.argv[1], {"rank": rank})
run.save(1, rank=rank)
expected = torch.rand(3)
assert run.resume()["rank"] == 0 and torch.equal(torch.rand(3), expected)
assert sorted(os.listdir(sys.argv[1])) == ["last.pt", "options.json", "step-00000001.pt"]

averages = train.Averages()
averages.update(loss=torch.tensor(float(rank)), weight=1 + 2 * rank, **{f"own{rank}": 5})
assert averages.compute(across_ranks=True) == {"loss": 0.75, "own0": 5, "own1": 5}
torch.distributed.destroy_process_group()
"""


def test_ranks_keep_their_generators_and_share_their_averages(tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    job = start_torchrun(2, tmp_path / "job.py", tmp_path / "run")
    errors = finish(job)[1]
    assert job.returncode == 0, errors


@pytest.mark.parametrize("wrapped", ["source", "model", "neither"])
def test_load_matching_copies_what_fits(wrapped):
    source, model = (
        network(),
        nn.Sequential(nn.Linear(2, 3), nn.Identity(), nn.Linear(3, 3), nn.Linear(3, 5)),
    )
    pair = [
        nn.ModuleDict({"module": m}) if wrapped == n else m
        for n, m in (("model", model), ("source", source))
    ]
    loaded, skipped, missing = train.load_matching(*pair)
    assert torch.equal(model[0].weight, source[0].weight)
    assert [name.removeprefix("module.") for name in loaded] == ["0.weight", "0.bias"]
    assert (len(missing), len(skipped)) == (4, 7)
    assert "its shape is [1], and the model's is [5]" in skipped.values()
    with pytest.raises(rg.OptionError, match="nothing fits"):
        train.load_matching(model, {"state_dict": source.state_dict()})


def test_load_matching_reads_files(tmp_path):
    source, models = network(), [network(), network()]
    torch.save(source.state_dict(), tmp_path / "bare.pt")
    train.save_checkpoint(tmp_path / "whole.pt", sender=source)
    train.load_matching(models[0], tmp_path / "bare.pt")
    train.load_matching(models[1], str(tmp_path / "whole.pt"), part="sender")
    assert all(torch.equal(model[0].weight, source[0].weight) for model in models)
    with pytest.raises(rg.OptionError, match="no part 'model', only 'sender'"):
        train.load_matching(source, tmp_path / "whole.pt")


def test_shared_parameters_count_once():
    layer = nn.Linear(2, 3)
    layer.bias.requires_grad_(False)
    model = nn.Sequential(layer, layer)
    assert (train.count_parameters(model), train.count_parameters(model, trainable=True)) == (9, 6)


def test_seed_everything():
    code = """
        import random, sys, numpy, torch, refgame
        assert "refgame.train" not in sys.modules
        from refgame.train import seed_everything

        draws = []
        for seed in (1, 1, 2):
            seed_everything(seed)
            draws.append((random.random(), numpy.random.rand(), torch.rand(()).item()))
        assert draws[0] == draws[1] and not set(draws[0]) & set(draws[2])
        assert not torch.are_deterministic_algorithms_enabled()
        seed_everything(1, deterministic=True)
        assert torch.are_deterministic_algorithms_enabled()
    """
    run_python(code)


def test_averages_are_weighted(device, capsys):
    averages, valid = train.Averages(), torch.tensor([True, True, False], device=device)
    averages.update(
        loss=torch.tensor([1, 2, math.nan], device=device, requires_grad=True), weight=valid
    )
    averages.update(loss=torch.tensor(4.0, device=device), weight=2)
    averages.update(loss=9, accuracy=0.5, weight=valid)
    for nothing in (0, valid & False):
        averages.update(loss=math.nan, empty=1, weight=nothing)
    train.ProgressLine(averages, 10)(10)
    assert capsys.readouterr().err == "step 10/10  ? steps/s  loss 4.833  accuracy 0.5  empty nan\n"
    with pytest.raises(rg.OptionError, match=r"the shape \[3, 1\], but weight \[3\]"):
        averages.update(loss=valid[:, None], weight=valid)


@pytest.mark.parametrize("weigh", [lambda size: None, int, torch.tensor])
def test_a_batch_counts_by_its_size_once(weigh):
    averages = train.Averages()
    for batch in (torch.ones(3), torch.zeros(1), torch.zeros(0)):
        averages.update(accuracy=batch, weight=weigh(len(batch)))
    assert averages.compute() == {"accuracy": 0.75}


def test_updating_never_reads_a_tensor():
    averages, unreadable = train.Averages(), torch.ones(4, device="meta")
    averages.update(loss=unreadable, fixed=1, weight=unreadable)
    averages.update(loss=unreadable.sum())
    with pytest.raises(RuntimeError, match="meta"):
        averages.compute()


def test_a_schedules_factors_multiply():
    optimizer = train.make_optimizer(network(), "sgd", lr=1, momentum=0.8, weight_decay=0.1)
    assert (optimizer.defaults["momentum"], optimizer.defaults["weight_decay"]) == (0.8, 0.1)
    schedule = train.Schedule(
        optimizer, warmup=4, decay=0.5, decay_every=3, plateau=0.1, patience=1
    )
    rates = []
    for score in (1, 1, 1, 2, 3, 4, 5):
        rates += schedule.rates
        optimizer.step()
        schedule.step()
        schedule.report(score)
    assert rates == pytest.approx([0.25, 0.5, 0.75, 0.05, 0.05, 0.05, 0.025])


def test_the_inner_step_passes_gradcheck():
    train.seed_everything(0)
    model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Tanh(), nn.Linear(3, 1)).double()
    inputs, names = torch.randn(5, 2).double(), [name for name, _ in model.named_parameters()]

    def loss(forward):
        return (forward(inputs) - 1).square().mean()

    def outer(lr, *values, **options):
        adapted = dict(zip(names, values, strict=True))
        for _ in range(2):
            adapted = train.inner_step(model, loss, lr, adapted, **options)
        return tuple(adapted.values())

    lr = torch.tensor(0.1, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(outer, (lr, *model.parameters()))
    assert model[1].num_batches_tracked == 0
    (slope,) = torch.autograd.grad(
        outer(lr, *model.parameters(), first_order=True)[0].sum(), model[0].weight
    )
    assert (slope == 1).all()

    adapted = train.inner_step(model, loss, 0.1)
    loss(model).backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    torch.testing.assert_close(adapted, dict(model.named_parameters()))
