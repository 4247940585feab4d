"""The many forms that a user's model takes, and processes whose models differ."""

import copy
import gc
import random
import warnings
import weakref

import numpy as np
import pytest
import torch
from torch import nn

import refgame as rg
from refgame import train
from support.encoders import PIXELS, Eye, expected_of
from support.helpers import finish, start_torchrun

EXAMPLE = torch.rand(3, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def quietly(function, *arguments, **options):
    with warnings.catch_warnings(action="ignore"):  # TorchScript is deprecated.
        return function(*arguments, **options)


class Unregistered(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.parts = [model]

    def forward(self, images):
        return self.parts[0](images)


def in_a_dict(model):
    models = {"eye": model}
    return lambda images: models["eye"](images)


def torchscript():
    return torch.jit if hasattr(torch.jit, "script") else pytest.skip("needs TorchScript")


def exported(model):
    shapes = ({0: torch.export.Dim("images")},)
    return torch.export.export(model.eval(), (EXAMPLE,), dynamic_shapes=shapes).module()


FORMS = {
    "in a dict": in_a_dict,
    "unregistered": Unregistered,
    "compiled": lambda model: torch.compile(model, backend="eager"),
    "compiled, in a dict": lambda model: in_a_dict(torch.compile(model, backend="eager")),
    "scripted": lambda model: torchscript().script(model),
    "frozen": lambda model: torchscript().freeze(torch.jit.script(model.eval())),
    "exported": exported,
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_a_model_is_evaluated_and_left_as_it_was(catalog, form):
    for seed in range(2):
        model = Eye(seed).layers
        wrapped, before = quietly(FORMS[form], model), copy.deepcopy(model)
        got = catalog.load(rg.Features(wrapped, PIXELS), device="cpu")
        torch.testing.assert_close(got, expected_of(before, catalog))
        torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
        assert [m.training for m in model.modules()] == [m.training for m in before.modules()]
    assert not nn.modules.module._global_forward_pre_hooks


def test_a_batch_norm_that_goes_on_training_is_refused_and_restored(catalog):
    traced = quietly(torchscript().trace, Eye().layers[:2], EXAMPLE, check_trace=False)
    before = copy.deepcopy(traced.state_dict())
    with pytest.raises(rg.OptionError, match=r"updates 1\.running_mean even after eval"):
        catalog.load(rg.Features(traced, PIXELS))
    torch.testing.assert_close(traced.state_dict(), before, rtol=0, atol=0)


def test_a_batch_norm_without_statistics_is_refused(catalog):
    with pytest.raises(rg.OptionError, match="BatchNorm2d has no running statistics"):
        catalog.load(rg.Features(nn.BatchNorm2d(3, track_running_stats=False), PIXELS))


MIXERS = {
    "attention": lambda: nn.Sequential(
        nn.Conv2d(3, 4, 8, 8), nn.Flatten(2), nn.TransformerEncoderLayer(16, 2, 32)
    ),
    "centred": lambda: lambda x: x - x.mean(0),
    "centred and squeezed": lambda: lambda x: (x - x.mean(0)).squeeze(),
    "standardised": lambda: lambda x: x / (1 + x.std(0, correction=0)),
    "forwards": lambda: lambda x: x.cumsum(0),
    "backwards": lambda: lambda x: x.flip(0).cumsum(0).flip(0),
    "by its size": lambda: lambda x: x / len(x),
    "pairs": lambda: lambda x: x.flatten(1) @ x.flatten(1).T,
}


@pytest.mark.parametrize("kind", MIXERS)
def test_a_model_that_mixes_its_batch_is_refused(catalog, cache_dir, kind):
    with pytest.raises(rg.OptionError, match="mixes the images of a batch"):
        catalog.load(rg.Features(MIXERS[kind](), PIXELS))
    assert not list(cache_dir.glob("*.rows"))


def test_a_model_that_squeezes_is_not_taken_to_mix(catalog):
    got = catalog.load(rg.Features(lambda x: x.mean((2, 3), keepdim=True).squeeze(), PIXELS))
    torch.testing.assert_close(got, catalog.load(PIXELS).mean((2, 3)))


def test_a_lazy_module_is_known_by_the_weights_that_it_gets(catalog):
    for _ in range(2):
        model = nn.Sequential(nn.LazyConv2d(2, 8, 8), nn.LazyBatchNorm2d())
        got = catalog.load(rg.Features(model, PIXELS), device="cpu")
        torch.testing.assert_close(got, expected_of(model, catalog))
        assert not model[0].weight.is_inference()


def test_a_half_precision_model_is_told_what_it_got(catalog):
    model, pixels = Eye().bfloat16(), rg.Pixels(32, dtype=torch.bfloat16)
    with pytest.raises(RuntimeError, match=r"torch.float32 images .* Pixels set their size and"):
        catalog.load(rg.Features(model, PIXELS))
    got = catalog.load(rg.Features(model, pixels), device="cpu")
    torch.testing.assert_close(got, expected_of(model, catalog, pixels))


@pytest.mark.parametrize("draw", [random.random, np.random.rand, lambda: torch.rand(())])
def test_one_random_flip_for_a_whole_batch_is_refused(catalog, draw):
    for seed in range(5):
        train.seed_everything(seed)
        with pytest.raises(rg.OptionError, match="first random draw"):
            catalog.load(rg.Features(lambda x: x.flip(3) if draw() < 0.5 else x, PIXELS))


def test_a_warm_cache_leaves_the_generator_where_a_cold_one_does(catalog):
    model, states = Eye(), []
    model.register_forward_hook(lambda _, __, output: output + 0 * torch.rand(()))
    for _ in range(2):
        torch.manual_seed(0)
        catalog.load(rg.Features(model, PIXELS))
        states.append(torch.get_rng_state())
    assert torch.equal(*states)


def test_an_interrupted_encoding_leaves_the_model_and_goes_on(catalog):
    def interrupt(*_):
        if 30 < len(model.calls) <= 40:
            raise KeyboardInterrupt

    model = Eye()
    loader = rg.GameLoader(catalog, rg.Game(), 8, pixels=rg.Features(model, PIXELS, batch_size=10))
    expected = expected_of(model, catalog)
    model.register_forward_hook(interrupt)
    with pytest.raises(KeyboardInterrupt):
        loader.batch(0)
    assert torch.is_grad_enabled()
    assert all(module.training for module in model.modules())
    batch = loader.batch(0).to("cpu")
    assert loader.stats.encoded == 60
    torch.testing.assert_close(batch.sender, expected[batch.info["sender_index"]])


def test_a_long_line_of_models_does_not_pile_up(paired_root, monkeypatch):
    monkeypatch.delattr("refgame._rows.tiers.spill.SpillTier._open")  # The budget must come back.
    catalog, models = rg.Catalog.open(paired_root, cache_dir=None, memory=6 * 60 * 384), []
    first = rg.GameLoader(catalog, rg.Game(), 8, pixels=rg.Features(Eye(), PIXELS), device="cpu")
    batch = first.batch(0)
    for seed in range(1, 11):
        catalog.load(rg.Features(model := Eye(seed), PIXELS), device="cpu")
        models.append(weakref.ref(model))
        gc.collect(0)
    assert [model() is not None for model in models] == [False] * 6 + [True] * 4
    assert torch.equal(first.batch(0).sender, batch.sender)
    assert first.stats.encoded == 60


JOB = """
import sys, time, torch, torch.distributed as dist
import refgame as rg
from support.encoders import Eye, PIXELS, expected_of

dist.init_process_group("gloo")
catalog, rank, model = rg.Catalog.open(sys.argv[1]), dist.get_rank(), Eye()
expected = expected_of(model, catalog)

# Both start at once on an empty cache, and only a global tells their models apart.
def shifted(images):
    time.sleep(0.05)
    return model(images) + rank

dist.barrier()
got = catalog.load(rg.Features(shifted, PIXELS, batch_size=6), device="cpu")
torch.testing.assert_close(got, expected + rank)

parallel = torch.nn.parallel.DistributedDataParallel(model)
if rank == 0:
    torch.testing.assert_close(catalog.load(rg.Features(parallel, PIXELS), device="cpu"), expected)
dist.barrier()
parallel(torch.rand(2, 3, 32, 32)).sum().backward()

from torch.distributed.fsdp import fully_shard
try:
    catalog.load(rg.Features(fully_shard(Eye()), PIXELS), device="cpu")
    sys.exit("a sharded model was accepted")
except rg.OptionError as error:
    assert "a whole copy" in str(error), error
dist.destroy_process_group()
"""


def test_ranks_neither_mix_their_features_nor_wait_for_each_other(paired_root, tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    errors = finish(job := start_torchrun(2, tmp_path / "job.py", paired_root), 60)[1]
    assert job.returncode == 0, errors
