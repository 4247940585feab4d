"""Runs the manual's examples, each page as one script, and those in the public docstrings."""

import base64
import inspect
import io
import re
import sys
import textwrap
from pathlib import Path
from types import ModuleType

import pytest
import torch
from PIL import Image
from torch import nn

import refgame as rg
from refgame import adapters, compat, samplers, train
from support import stand_ins
from support.serving import service

USUAL_URL = "http://127.0.0.1:8000"
PROJECT = Path(__file__).parents[2]
PAGES = [PROJECT / "README.md", PROJECT / "CHANGELOG.md", *sorted(PROJECT.glob("docs/*.md"))]


@pytest.fixture(scope="module")
def demo_service():
    with service() as running:
        yield running.wait()


@pytest.fixture
def small_timm(monkeypatch):
    """Stands in for the download of the tutorial's pretrained encoder, with a small random one."""

    def create_model(*_, **__):
        model = nn.Sequential(nn.Conv2d(3, 16, 8, 4), nn.AdaptiveMaxPool2d(4), nn.Flatten())
        model.num_features = 256
        model.pretrained_cfg = {
            "input_size": (3, 48, 48),
            "interpolation": "bicubic",
            "crop_pct": 1.0,
            "mean": (0.5, 0.5, 0.5),
            "std": (0.5, 0.5, 0.5),
        }
        return model

    module = ModuleType("timm")
    module.create_model = create_model
    monkeypatch.setitem(sys.modules, "timm", module)


@pytest.fixture
def beside_the_demo_set(demo_root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("refgame-demo").symlink_to(demo_root.parent)


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run(example, title, names, request):
    if USUAL_URL in example:
        example = example.replace(USUAL_URL, request.getfixturevalue("demo_service").url)
    exec(compile(example, title, "exec"), names)


def example_in_docstring(value):
    docstring = inspect.cleandoc(value.__doc__ or "")
    found = re.search(r"^Example:\n((?: +.*\n?|\n)+)", docstring, re.MULTILINE)
    return textwrap.dedent(found[1]) if found else None


def names_to_exemplify():
    """Each public class but the kinds of error, and whatever else has an example."""
    for module in (rg, samplers, train, adapters, compat):
        for name in module.__all__:
            value = getattr(module, name)
            needs_one = inspect.isclass(value) and not issubclass(value, Exception)
            if needs_one or example_in_docstring(value):
                yield pytest.param(value, id=name)


@pytest.mark.parametrize("value", list(names_to_exemplify()))
def test_a_docstring_has_an_example_that_runs(value, beside_the_demo_set, request):
    example = example_in_docstring(value)
    assert example, "a public class needs an `Example:` block"
    run(example, value.__name__, {"rg": rg, "torch": torch}, request)


@pytest.mark.filterwarnings("ignore:::lightning", "ignore:.*LeafSpec", "ignore:.*of .*ICCA_data")
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, beside_the_demo_set, request):
    names = {"rg": rg, "torch": torch, "catalog": rg.Catalog.open("refgame-demo/data")}
    if page.name in ("columns.md", "workloads.md"):
        stand_ins.write_all()
    if page.name == "tutorial.md":
        request.getfixturevalue("small_timm")
    for example in examples(page):
        run(example, page.name, names, request)
    if page.name == "tutorial.md":
        check_the_agents_communicate(**names)
    if page.name == "columns.md":
        check_recipes(**names)
    if page.name == "workloads.md":
        check_recorded_games(**names)
        check_concepts(**names)
        check_records(**names)
        check_triplets(**names)
        check_scenes(**names)


def check_the_agents_communicate(on_pixels, on_features, **_):
    for logs in (on_pixels, on_features):
        assert logs["new instances"][0].accuracy().mean > 0.5
        assert logs["new classes"][0].accuracy().mean > 0.35
        assert all(0.15 < control.accuracy().mean < 0.35 for _, control in logs.values())


def check_recipes(loader, said, birds, cub_test, sprites, **_):
    def numbers(batch):
        return (batch.sender[:, 0, 0, 0] * 255 / 20).round().int().tolist()

    assert [int(text.split()[0]) for text in said] == numbers(loader.batch(0))
    assert (birds.info["sender_attributes"].nonzero()[:, 1] + 1).tolist() == numbers(birds)
    assert (cub_test.columns["attributes"].nonzero()[1] + 1).tolist() == [3, 6, 9, 12]
    assert torch.equal((sprites.sender == 1).nonzero()[:, 3], sprites.info["sender_factors"][:, 4])


def check_recorded_games(sets, described_set, coloured, context, recorded, speaker_images, **_):
    chosen = described_set.info["candidate_index"][range(4), described_set.target]
    assert [sets.keys[item][-5] for item in chosen] == [t[0] for t in described_set.info["text"]]
    tangrams = [coloured.keys[item].split("-")[-1] for item in context.info["candidate_index"]]
    said = [text.split()[0] for text in context.info["sender_text"]]
    assert [name.split("_")[0] for name in tangrams] == said
    assert len(set(said)) == 10
    for images, chat in zip(speaker_images, recorded.info["chat"], strict=True):
        first = stand_ins.NUMBERS.index(int(chat.split()[0]))
        assert (images[:, 0, 0, 0] // 20).tolist() == stand_ins.NUMBERS[first : first + 10]


def check_records(interaction, episodes, spy_games, **_):
    def number_in(image):
        if isinstance(image, str):
            image = io.BytesIO(base64.b64decode(image.split(",")[-1]))
        if isinstance(image, io.BytesIO):
            image = Image.open(image)
        return round(image.getpixel((0, 0))[0] / 20)

    trials, images = interaction(2)
    by_name = {image.pop("filename"): set(map(number_in, image.values())) for image in images}
    said = [{int(trial["msg"].split()[0])} for trial in trials]
    assert [by_name[trial["targetImg"]] for trial in trials] == said
    assert said == [{number} for number in stand_ins.NUMBERS[8:]] * 6

    assert [one["target"] for one in episodes] == [0, 2, 1]
    for one in episodes:
        seen = (one["sender"][0], one["candidates"][one["target"]])
        assert set(map(number_in, seen)) == {int(one["giver_prompt"].split()[0])}

    assert len({game["game_id"] for game in spy_games}) == 12
    for game in spy_games:
        original = number_in(game["comparison_data"]["original_image_path"])
        expected = [original + (player == game["spy_player"]) for player in range(1, 5)]
        assert list(map(number_in, game["player_images"])) == expected


def check_scenes(guess_what, in_context, mask, **_):
    numbers = [int(key[-8:-4]) for key in guess_what.info["sender_scene"]]
    assert guess_what.info["shown"].sum(1).tolist() == [min(n + 1, 10) for n in numbers]
    numbers = (in_context.sender[:, 0, 0, 0] * 255 / 20).round().int().tolist()
    assert mask.sum(1).tolist() == [n + 1 for n in numbers]
    assert len(set(numbers)) == len(numbers)


def check_triplets(features, triplets, val_triplets, **_):
    held_out = triplets[(triplets % 3 == 0).all(axis=1)]
    vectors = torch.from_numpy((features - features.mean()) / features.std())
    assert torch.equal(val_triplets.batch(0).candidates, vectors[held_out])


def check_concepts(abstract, **_):
    idea, n, correct = (abstract.info[name] for name in ("idea", "n", "correct"))
    targets_first = torch.arange(20) < 10
    for seen, is_right in ((abstract.sender, targets_first), (abstract.candidates, correct)):
        shared = (seen.view(32, 20, 3, 4).argmax(3) == idea[:, None]).sum(2)
        assert torch.equal(shared, torch.where(is_right, (idea >= 0).sum(1, keepdim=True), n))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
