import copy
import json
import os
import pickle
from functools import partial

import numpy as np
import pytest
import torch

import refgame as rg
from refgame import samplers
from refgame._rows.features import upfront
from refgame._runtime.stamps import wait_a_tick
from support.encoders import PIXELS, Eye, assert_features, expected_of
from support.helpers import assert_same_batches, finish, start_torchrun

# The samples are encoded a second time, and two of them alone.
CHECKED = upfront.SAMPLES + 2


def play(root, model, expected=None, pixels=PIXELS, **options):
    """One run's checked epoch, and how many items it encoded."""
    catalog = rg.Catalog.open(root, classes=options.pop("classes", None))
    loader = rg.GameLoader(catalog, rg.Game(2), 8, pixels=rg.Features(model, pixels, **options))
    assert_features(loader, expected_of(model, catalog, pixels) if expected is None else expected)
    wait_a_tick()
    return loader.stats.encoded


@pytest.mark.parametrize("cache", [..., None])
@pytest.mark.parametrize("memory", [None, 0, 5000])
def test_each_item_is_encoded_once_up_front_in_this_thread(paired_root, memory, cache, device):
    catalog, model = rg.Catalog.open(paired_root, memory=memory, cache_dir=cache), Eye()
    expected, features = expected_of(model, catalog), rg.Features(model, PIXELS, batch_size=7)
    loader = rg.GameLoader(catalog, rg.Game(), 8, pixels=features, device=device, decoder="opencv")
    next(iter(loader))
    assert model.calls == [("MainThread", False)] * (60 + CHECKED)
    assert_features([*loader, *loader], expected)
    assert len(model.calls) - CHECKED == loader.stats.encoded == 60


def test_the_model_and_the_generators_are_left_as_they_were(catalog):
    model = Eye()
    model.layers[0].eval()
    weights, random = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu"):
        got = catalog.load(rg.Features(model, PIXELS), device="cpu")
    torch.testing.assert_close(got, expected_of(model, catalog))
    assert [module.training for module in model.modules()] == [True, True, False, True, True, True]
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random)
    assert all(p.requires_grad and p.grad is None for p in model.parameters())


class Holder:
    def __init__(self, model):
        self.model = model

    def __call__(self, images):
        return self.model(images)


WRAPPERS = {
    "closure": lambda model: lambda images: model(images),
    "partial": lambda model: partial(lambda m, images: m(images), model),
    "object": Holder,
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_any_callable_is_known_by_what_it_refers_to(paired_root, catalog, wrapper):
    wrap, expected = WRAPPERS[wrapper], expected_of(Eye(), catalog)
    assert [play(paired_root, wrap(Eye()), expected) for _ in range(2)] == [60, 0]
    assert play(paired_root, wrap(Eye(1)), expected_of(Eye(1), catalog)) == 60


def test_a_second_run_only_tries_the_model(paired_root, cache_dir, capsys):
    assert play(paired_root, Eye()) == 60
    assert "encoding: 100%" in capsys.readouterr().err
    assert (play(paired_root, model := Eye()), len(model.calls)) == (0, upfront.SAMPLES + CHECKED)
    assert "encoding" not in capsys.readouterr().err
    assert len(list(cache_dir.glob("*.rows"))) == 2  # One holds the pixels of the expected values.


def test_weights_pixels_and_name_are_in_the_key(paired_root):
    play(paired_root, Eye())
    nudged, other_statistics = Eye(), Eye()
    nudged.layers[0].bias.data[0] += 1e-6
    other_statistics.layers[1].running_var[5] += 1e-6
    assert play(paired_root, nudged) == play(paired_root, other_statistics) == 60
    assert play(paired_root, Eye(), name="other") == 60
    assert play(paired_root, Eye(), pixels=rg.Pixels(32, mean=0.5, std=0.250001)) == 60
    assert play(paired_root, Eye(), batch_size=5) == 0


@pytest.mark.parametrize("classes", [None, ["class1", "class2"]])
def test_changed_code_is_noticed_even_on_other_items(paired_root, monkeypatch, classes):
    play(paired_root, Eye(), classes=["class3", "class4"])
    with monkeypatch.context() as patch:
        patch.setattr(Eye, "gain", 1.001)
        play(paired_root, Eye(), classes=classes)
        play(paired_root, Eye())
        assert play(paired_root, Eye()) == 0
    assert play(paired_root, Eye()) == 40


def test_a_model_that_changes_within_a_run_gets_new_features(catalog):
    model, shift = Eye(), [0.0]
    features = rg.Features(lambda images: model(images) + shift[0], PIXELS)
    earlier = rg.GameLoader(catalog, rg.Game(), 8, pixels=features)
    assert_features(earlier, before := expected_of(model, catalog))
    model.layers[0].bias.data += 1
    torch.testing.assert_close(catalog.load(features).cpu(), expected_of(model, catalog))
    shift[0] = 1.0
    torch.testing.assert_close(catalog.load(features).cpu(), expected_of(model, catalog) + 1)
    assert_features(earlier, before)


def test_lost_rows_are_made_again_only_by_the_same_weights(paired_root, cache_dir):
    catalog, model = rg.Catalog.open(paired_root, memory=0), Eye()
    expected = expected_of(model, catalog)
    loader = rg.GameLoader(catalog, rg.Game(), 8, pixels=rg.Features(model, PIXELS))

    def lose_rows():
        assert_features(loader, expected)
        for path in cache_dir.glob("*.rows"):
            os.truncate(path, 0)

    lose_rows()
    lose_rows()
    model.layers[0].bias.data += 1
    with pytest.raises(rg.OptionError, match="model may have changed"):
        list(loader)


def test_a_loader_keeps_its_features_across_close(catalog):
    model = Eye()
    loader = rg.GameLoader(catalog, rg.Game(), 8, pixels=rg.Features(model, PIXELS))
    with loader:
        assert_features(loader, before := expected_of(model, catalog))
    model.layers[0].bias.data += 1
    assert_features(loader, before)
    assert loader.stats.encoded == 60


def test_a_model_that_takes_notes_stays_the_same_encoder(paired_root, catalog):
    model, taken = Eye(), {}
    model.layers[0].register_forward_hook(lambda _, __, output: taken.update(first=output))
    expected = expected_of(model, catalog)
    assert [play(paired_root, model, expected) for _ in range(3)] == [60, 0, 0]


@pytest.mark.parametrize("suffix", ["npy", "npz", "h5"])
def test_features_of_an_array_file_are_kept_until_it_changes(tmp_path, suffix):
    path = tmp_path / f"images.{suffix}"

    def save(seed):
        images = np.random.default_rng(seed).integers(0, 256, (20, 8, 8, 3), np.uint8)
        if suffix == "h5":
            (tmp_path / "new").unlink(missing_ok=True)
            with pytest.importorskip("h5py").File(tmp_path / "new", "w") as file:
                file["images"] = images
            (tmp_path / "new").replace(path)
        else:
            getattr(np, "save" if suffix == "npy" else "savez")(path, images)
        os.utime(path, (1, 1))

    def encoded():
        catalog = rg.Catalog.open(path)
        features = rg.Features(Eye(), PIXELS)
        loader = rg.GameLoader(catalog, rg.Game(distractors="any"), 8, pixels=features)
        assert_features(loader, expected_of(Eye(), catalog))
        return loader.stats.encoded

    for seed in range(2):
        save(seed)
        assert [encoded(), encoded()] == [20, 0]


def test_features_of_rows_that_an_hdf5_file_only_links_to_are_not_kept(tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "link.h5", "w") as file:
        file["x"] = h5py.ExternalLink("rows.h5", "x")
    for value in (1.0, 2.0):
        with h5py.File(tmp_path / "new.h5", "w") as file:
            file["x"] = np.full((6, 3), value, np.float32)
        (tmp_path / "new.h5").replace(tmp_path / "rows.h5")
        got = rg.Catalog.open(tmp_path / "link.h5").load(rg.Features(torch.neg, rg.Pixels()))
        assert (got == -value).all()


JOB = """
import json, pathlib, sys, time
import torch.distributed as dist
import refgame as rg
from support.encoders import Eye, PIXELS, assert_features, expected_of

dist.init_process_group("gloo")
catalog, model = rg.Catalog.open(sys.argv[1]), Eye()
expected = expected_of(model, catalog)
model.register_forward_hook(lambda *_: time.sleep(0.1))
loader = rg.GameLoader(catalog, rg.Game(), 4, pixels=rg.Features(model, PIXELS, batch_size=4))
dist.barrier()
assert_features(loader, expected)
pathlib.Path(sys.argv[2], str(dist.get_rank())).write_text(json.dumps(loader.stats.encoded))
dist.destroy_process_group()
"""


def test_ranks_share_the_work(paired_root, tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    errors = finish(job := start_torchrun(2, tmp_path / "job.py", paired_root, tmp_path))[1]
    assert job.returncode == 0, errors
    counts = [json.loads((tmp_path / str(rank)).read_text()) for rank in range(2)]
    assert 60 <= sum(counts) <= 68
    assert max(counts) < 60


def test_work_that_another_process_never_finishes_is_taken_over(paired_root, monkeypatch):
    monkeypatch.setattr("refgame._rows.disk_cache.claims.Claims.take", lambda _, n: n != 10)
    monkeypatch.setattr(upfront, "_SECONDS_OF_GRACE", 0.05)
    assert play(paired_root, Eye(), batch_size=10) == 60


def test_players_may_differ_and_each_encodes_its_own_view(catalog):
    left, right = Eye(1), Eye(2)
    players = {"sender_pixels": rg.Features(left, PIXELS), "pixels": rg.Features(right, PIXELS)}
    expected = [expected_of(model, catalog) for model in (left, right)]
    assert_features(rg.GameLoader(catalog, rg.Game(), 8, **players), *expected)
    assert (len(left.calls), len(right.calls)) == (30 + CHECKED, 30 + CHECKED)
    mixed = rg.GameLoader(catalog, rg.Game(), 8, **players | {"pixels": PIXELS})
    assert_features(mixed, expected[0], catalog.load(PIXELS, device="cpu"))


def test_features_change_no_game_and_survive_pickling(catalog):
    part, game = catalog.split(instances=2)[1], samplers.SenderSeesAll(rg.Game(3))
    loader = rg.GameLoader(part, game, 8, pixels=rg.Features(Eye(), PIXELS))
    for ours, plain in zip(loader, rg.GameLoader(part, game, 8), strict=True):
        assert torch.equal(ours.info["candidate_index"], plain.info["candidate_index"])
    assert loader.stats.encoded == len(part)
    assert_same_batches(pickle.loads(pickle.dumps(loader)), loader)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_hard_distractors_share_their_loaders_features(paired_root, dtype, device):
    part = rg.Catalog.open(paired_root, cache_dir=None).split(classes=1)[0]
    game, features = rg.Game(3, distractors="any"), rg.Features(model := Eye(), PIXELS, dtype=dtype)
    options = {"pixels": features, "device": device, "decoder": "pillow"}
    loader = rg.GameLoader(part, samplers.HardDistractors(game, features), 8, **options)
    batches = list(loader)
    assert loader.stats.encoded == len(part) <= len(model.calls) <= len(part) + 3 * CHECKED
    rows = torch.zeros(len(part), 6 * 16)
    for batch in rg.GameLoader(part, game, 8, **options):
        rows[batch.info["candidate_index"].cpu()] = batch.candidates.flatten(2).float().cpu()
    by_rows = rg.GameLoader(part, samplers.HardDistractors(game, rows), 8, **options)
    assert_same_batches(batches, by_rows)
    assert_same_batches(pickle.loads(pickle.dumps(loader)), loader)


def test_a_connected_catalog_is_encoded_here(server, catalog):
    for encoded in (60, 0):
        remote = rg.Catalog.connect(server.url, "toy")
        loader = rg.GameLoader(remote, rg.Game(), 8, pixels=rg.Features(Eye(), PIXELS))
        assert_features(loader, expected_of(Eye(), catalog))
        assert (loader.stats.encoded, loader.stats.downloaded) == (
            encoded,
            encoded or upfront.SAMPLES,
        )


@pytest.mark.parametrize(
    ("model", "dtype"),
    [
        (lambda images: images.mean((1, 2, 3)), torch.bfloat16),
        (lambda images: images.flatten(2).argmax(2), None),
        (lambda images: images.mT[..., ::5] > 0, None),
    ],
)
def test_rows_have_any_shape_and_type(catalog, model, dtype):
    expected = model(catalog.load(PIXELS))
    got = catalog.load(rg.Features(model, PIXELS, dtype=dtype))
    torch.testing.assert_close(got, expected.to(dtype or expected.dtype))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda x: {"tokens": x, "pooler_output": x}, {}, r"model\(images\)\['pooler_output'\]"),
        (lambda x: (x, x), {}, r"got a tuple.*model\(images\)\[0\]"),
        (lambda x: x.cpu().numpy(), {}, "got a ndarray"),
        (lambda x: x.mean(0), {}, "a row for each of 4 images"),
        (lambda x: x if len(x) <= 4 else x[:, 0], {}, "one shape and type"),
        (lambda x: x + torch.rand_like(x), {}, "first random draw"),
        (lambda x: x * 1e9, {"dtype": torch.float16}, "n_0_img.jpg hold NaN or infinity"),
        (lambda x: x, {"dtype": torch.int8}, "cut off the fractions"),
        (Eye(), {"pixels": rg.Pixels(augment=rg.Augment(flip=0.5))}, "first random draw"),
        (Eye, {}, "must be a module or a callable"),
        (Eye(), {"pixels": 32}, "pixels must be a Pixels"),
        (Eye(), {"name": ""}, "name must be a text"),
    ],
)
def test_mistakes_are_named(catalog, model, options, message):
    with pytest.raises(rg.OptionError, match=message):
        catalog.load(rg.Features(model, **{"pixels": PIXELS, **options}))


def test_load_and_batches_follow_the_items(paired_root, monkeypatch):
    monkeypatch.setattr("refgame._loader.opened._BYTES_AT_ONCE", 7 * 3 * 16 * 16)
    catalog, pixels = rg.Catalog.open(paired_root), rg.Pixels.opencv(16, channels_last=True)
    whole = catalog.load(pixels)
    assert whole.is_contiguous(memory_format=torch.channels_last)
    assert_features(rg.GameLoader(catalog, rg.Game(), 8, pixels=pixels), whole.cpu())
    for items in ([[59, 3], [3, 0]], torch.arange(60).flip(0), np.arange(60) % 3 == 0, 5):
        assert torch.equal(catalog.load(pixels, items), whole[torch.as_tensor(items)])
    assert catalog.load(pixels, []).shape == (0, 3, 16, 16)
    numbers, images = zip(*catalog.batches(25, pixels=pixels), strict=True)
    assert [n.tolist() for n in numbers] == [n.tolist() for n in torch.arange(60).split(25)]
    assert torch.equal(torch.cat(images), whole)


def test_a_parts_items_are_found_in_the_whole(catalog):
    part = catalog.split(classes=2)[0].select([30, 2, 3, 2])
    for same in (part, pickle.loads(pickle.dumps(part))):
        assert [catalog.keys[item] for item in catalog.index_of(same)] == list(part.keys)
    assert torch.equal(catalog.load(PIXELS)[catalog.index_of(part)], part.load(PIXELS))
    assert set(catalog.select(catalog.labels == 4).labels.tolist()) == {4}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.select([60]), "holds 60, but items are from 0 to 59"),
        (lambda c: c.load(PIXELS, [-1]), "holds -1"),
        (lambda c: c.select([True, False]), r"a mask of shape \[60\]"),
        (lambda c: c.select([]), "holds nothing"),
        (lambda c: c.select([1]).index_of(c.select([0, 1])), "lacks 'class0/n_0_img.jpg'"),
        (lambda c: c.index_of(rg.Catalog.from_arrays(np.ones((3, 2)))), "another data set"),
        (
            lambda c: c.batches(4, pixels=rg.Pixels(augment=rg.Augment(flip=1))),
            "needs a GameLoader",
        ),
    ],
)
def test_bad_items_are_named(catalog, call, message):
    with pytest.raises(rg.OptionError, match=message):
        call(catalog)
