import contextlib
import glob
import os
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import refgame as rg
from refgame import compat
from support.helpers import opencv_image, write_images, write_paired

CATEGORIES = [f"class{c}" for c in range(6)]
PAIRS = [
    "class0/n_1_ske.jpg class1/n_2_ske.jpg class2/n_11_ske.jpg class1/n_3_ske.jpg 1\n",
    "class3/n_0_ske.jpg class4/n_4_ske.jpg class5/n_9_ske.jpg class5/n_9_ske.jpg 2\n",
]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_paired(tmp_path_factory.mktemp("data") / "a_img[1]_ske*", classes=6, per_class=13)


def options(root=None, **values):
    defaults = {"cuda": 0, "batch_size": 2, "game_size": 4, "manualSeed": 10}
    return SimpleNamespace(data_root=str(root), **defaults | values)


def seed(number):
    np.random.seed(number)
    torch.manual_seed(number)


def generators():
    _, key, position, *_ = np.random.get_state()
    return key.tolist(), position, torch.get_rng_state().tolist()


def images(root, names):
    return torch.stack([opencv_image(os.path.join(root, name), 128) for name in names])


def plain_random_batch(opt, categories):
    targets, sketches, candidates = [], [], []
    for _ in range(opt.batch_size):
        chosen = np.random.choice(categories, opt.game_size - 1, replace=False)
        targets.append(np.random.randint(len(chosen)))
        for place, category in enumerate(chosen):
            photos = sorted(glob.glob(f"{glob.escape(opt.data_root)}/{category}/*_img.jpg"))[:10]
            if place == targets[-1]:
                sketches.append(np.random.choice(photos)[:-7] + "ske.jpg")
            candidates.append(np.random.choice(photos))
    receiver = images("", candidates).unflatten(0, (opt.batch_size, -1))
    return torch.tensor(targets), images("", sketches), receiver, sketches


def assert_same(got, expected):
    for value, wanted in zip(got, expected, strict=True):
        if isinstance(wanted, torch.Tensor):
            assert (value.dtype, value.is_contiguous()) == (wanted.dtype, True)
            assert torch.equal(value.cpu(), wanted)
        else:
            assert value == wanted


@pytest.mark.parametrize("number", [0, 10])
def test_random_batches_equal_a_plain_loops_as_options_change(root, number, device):
    runs = []
    for build in (compat.get_batch_random, plain_random_batch):
        seed(number)
        opt, calls = options(root, cuda=device == "cuda"), []
        for call in range(50):
            opt.batch_size, opt.game_size = 1 + call % 3, 2 + call % 5
            if call == 20:
                seed(99)
            calls.append((*build(opt, CATEGORIES), generators()))
        runs.append(calls)
    for got, expected in zip(*runs, strict=True):
        assert_same(got, expected)


def test_recorded_draws(root):
    seed(10)
    targets, _, _, paths = compat.get_batch_random(options(f"{root}/", batch_size=3), CATEGORIES)
    names = [path.removeprefix(f"{root}/") for path in paths]
    assert (targets.tolist(), names, np.random.randint(10**6)) == (
        [0, 0, 0],
        ["class2/n_6_ske.jpg", "class5/n_12_ske.jpg", "class5/n_1_ske.jpg"],
        946253,
    )


def test_the_eval_batch_reseeds(root):
    seed(10)
    expected, after = plain_random_batch(options(root), CATEGORIES)[:3], generators()
    assert_same(compat.get_batch_random_eval(options(root), CATEGORIES), expected)
    assert generators() == after


def expected_pairs(root):
    photos = [name.replace("_ske", "_img") for line in PAIRS for name in line.split()[:3]]
    senders = images(root, [line.split()[3] for line in PAIRS])
    return torch.tensor([1, 2]), senders, images(root, photos).unflatten(0, (2, 3))


def test_the_evolve_batch_plays_its_lines_and_reseeds(root):
    seed(10)
    after = generators()
    np.random.seed(1)
    assert_same(compat.get_batch_random_evolve(options(root), PAIRS * 2), expected_pairs(root))
    assert generators() == after


def test_the_test_batch_reads_the_usual_file(root, tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/test_pair.txt").write_text("".join(PAIRS).strip())
    monkeypatch.chdir(tmp_path / "data")
    assert_same(compat.get_batch_random_test(options(root)), expected_pairs(root))
    with pytest.raises(rg.OptionError, match="above limit=32"):
        compat.get_batch_random_test(options(root, batch_size=33))


@pytest.mark.parametrize("count", [0, 1, 2])
def test_pair_batches_are_padded_and_draw_nothing(root, count):
    before = generators()
    *tensors, names = compat.get_batch_pairs(options(root), PAIRS[:count])
    expected = expected_pairs(root)
    for tensor in expected:
        tensor[count:] = 0
    assert_same(tensors, expected)
    assert names == ["class1/n_3_ske.jpg", "class5/n_9_ske.jpg"][:count]
    assert generators() == before


def test_pair_lines_follow_game_size(root):
    line = PAIRS[0].split(" ", 1)[1]
    receiver = compat.get_batch_random_evolve(options(root, game_size=3, batch_size=1), [line])[2]
    assert torch.equal(receiver, expected_pairs(root)[2][:1, 1:])
    with pytest.raises(rg.DataError, match="line 1: it has 2 candidates, but game_size=4 means 3"):
        compat.get_batch_pairs(options(root), [line])


def test_what_is_missing_is_named(tmp_path):
    opt = options(write_images(tmp_path, ["a/1_img.jpg", "b/1_ske.jpg"]), game_size=2)
    with pytest.raises(rg.DataError, match=r"a/1_ske\.jpg is missing"):
        compat.get_batch_random(opt, ["a"])
    with pytest.raises(rg.DataError, match=r"/b' has no \*_img\.jpg file"):
        compat.get_batch_random(opt, ["b"])
    with pytest.raises(rg.DataError, match="has 1 games, but batch_size is 2"):
        compat.get_batch_random_evolve(options(tmp_path), PAIRS[:1])


class Games:
    """Item i is filled with i + 1, and takes a random number."""

    def __len__(self):
        return 7

    def __getitem__(self, index):
        np.random.rand()
        return (
            torch.full((1, 3, 128, 128), index + 1),
            index,
            torch.full((5, 3, 128, 128), index + 1),
        )


@pytest.mark.parametrize(
    ("build", "items"),
    [
        (lambda opt, loader: compat.get_batch(opt, loader, 1), [3, 4, 5]),
        (lambda opt, loader: compat.get_batch(opt, loader, 1, limit=4), [3]),
        (lambda opt, loader: compat.get_batch(opt, loader, 400), []),
        (lambda opt, loader: compat.get_test_batch(opt, loader, 5), [5, 6]),
        (compat.get_val_batch, [0, 1, 2]),
        (lambda opt, loader: compat.get_batch(opt, loader, 0, True), None),
    ],
)
def test_data_set_batches_stack_and_pad_their_items(build, items):
    seed(0)
    items = np.random.choice(7, 3, replace=False).tolist() if items is None else items
    np.random.rand(len(items))
    after = generators()
    seed(0)
    padding = [0] * (3 - len(items))
    levels = torch.tensor([item + 1.0 for item in items] + padding).float()
    expected = (
        torch.tensor(items + padding),
        levels.view(3, 1, 1, 1).expand(3, 3, 128, 128),
        levels.view(3, 1, 1, 1, 1).expand(3, 5, 3, 128, 128),
    )
    assert_same(build(options(batch_size=3), SimpleNamespace(dataset=Games())), expected)
    assert generators() == after


class Features:
    labels = np.arange(20) % 4 * 10
    data_tensor = torch.arange(60.0).view(20, 3).sin()

    def __init__(self):
        self.obj2id = {concept: {"ims": list(range(concept, 20, 4))} for concept in range(4)}

    def __getitem__(self, items):
        return self.data_tensor[items], items


FEATURES = SimpleNamespace(dataset=Features())


def validation_draws(module, same, **keywords):
    seed(1)
    opt = options(game_size=2, batch_size=3, same=same, val_images_use=4)
    batches = module.create_val_batch(opt, FEATURES, **keywords)
    assert opt.feat_size == 3
    return [torch.cat(list(part.values())).tolist() for part in batches], next_numbers()


def subset_draws(module, same, noise):
    seed(1)
    opt = options(game_size=2, batch_size=3, same=same, noise=noise, feat_size=3)
    batch = module.get_batch_fromsubdataset(opt, FEATURES, np.array([0, 1, 2, 4, 6, 7, 8, 10, 11]))
    return batch, ([batch[part].tolist() for part in (1, 3, 5, 6)], next_numbers())


def next_numbers():
    return np.random.randint(10**6), int(torch.randint(10**6, ()))


def test_recorded_validation_draws():
    assert validation_draws(compat, same=0, fair_coin=False) == (
        [
            [1, 1, 1, 1, 1, 1],
            [[3, 10], [18, 4], [14, 19], [14, 8], [16, 13], [15, 18]],
            [[11, 14], [14, 16], [18, 15], [10, 16], [4, 9], [11, 14]],
        ],
        (667673, 981516),
    )
    assert validation_draws(compat, same=1, fair_coin=False) == (
        [
            [1, 1, 1, 1, 1, 1],
            [[9, 5], [17, 9], [9, 1], [18, 14], [5, 17], [12, 16]],
            [[9, 5], [17, 9], [9, 1], [18, 14], [5, 17], [12, 16]],
        ],
        (26103, 981516),
    )


def test_the_coin_is_fair_by_default_and_changes_only_the_targets():
    (targets, *items), after = validation_draws(compat, same=0)
    assert set(targets) == {0, 1}
    assert ([[1] * 6, *items], after) == validation_draws(compat, same=0, fair_coin=False)


def test_recorded_subset_draws():
    assert subset_draws(compat, same=0, noise=1)[1] == (
        [
            [[1, 0], [0, 1], [0, 1]],
            [[4, 7], [0, 11], [11, 10]],
            [[8, 11], [8, 7], [7, 2]],
            [[0, 3], [0, 3], [3, 2]],
        ],
        (167302, 508491),
    )
    assert subset_draws(compat, same=1, noise=0)[1] == (
        [
            [[1, 0], [0, 1], [0, 1]],
            [[6, 10], [2, 10], [8, 4]],
            [[6, 10], [2, 10], [8, 4]],
            [[2, 2], [2, 2], [0, 0]],
        ],
        (966604, 508491),
    )


@pytest.mark.parametrize("noise", [0, 1])
def test_subset_batches_show_the_drawn_vectors(noise):
    last, targets, sender, own, receiver, other, _, *cosines = subset_draws(compat, 0, noise)[0]
    shown = Features.data_tensor[other if noise else own]
    shown = torch.where(targets[:, :1, None] == 1, shown, shown.flip(1))
    assert torch.equal(torch.stack(sender, dim=1), Features.data_tensor[own])
    assert torch.equal(torch.stack(receiver, dim=1), shown)
    assert last is receiver[1]
    for got, pair in zip(cosines, (sender, receiver), strict=True):
        torch.testing.assert_close(got, torch.cosine_similarity(*pair))


def test_similarity_is_that_of_the_first_two_rows():
    space = torch.tensor([[3.0, 0], [1, 1], [5, 7]])
    assert compat.compute_similarity_images(space) == pytest.approx(0.5**0.5)


def test_arguments_seed_and_follow_slurm(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_DIR", "/jobs/7")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setattr("sys.argv", ["train.py", "--cuda", "0", "--outf", ".", "--manualSeed", "3"])
    seed(3)
    expected = generators()
    seed(4)
    opt = compat.parse_arguments()
    assert (opt.outf, opt.job_id, opt.batch_size, opt.lambda_) == ("/jobs/7", "7", 8, 0.95)
    assert (generators(), random.random()) == (expected, random.Random(3).random())


def test_frozen_parameters_get_their_own_state_back():
    layers = [torch.nn.Linear(1, 1), torch.nn.Linear(1, 1)]
    layers[0].bias.requires_grad_(False)
    freezer = compat.FreezeParameters(layers)
    with contextlib.suppress(KeyError), freezer, freezer:
        assert not any(parameter.requires_grad for parameter in compat.get_parameters(layers))
        raise KeyError
    assert [p.requires_grad for p in compat.get_parameters(layers)] == [True, False, True, True]
