"""Receivers that get no message, played against each sampler."""

import numpy as np
import pytest

import refgame as rg
from refgame import samplers
from support.helpers import make_table

GAMES = 20_000
ANY = rg.Game(4, distractors="any")


def clusters(sizes):
    """A catalog whose classes are clouds of these sizes, and its vectors at length 1."""
    random = np.random.default_rng(0)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    vectors = random.normal(size=(len(sizes), 16))[labels] + random.normal(size=(len(labels), 16))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return rg.Catalog.from_arrays(vectors, labels), vectors


def sketched(sketches):
    """Likewise, with so many sketches for each photo of each class."""
    table = make_table(sketches)
    _, vectors = clusters([len(table)])
    columns = {"views": table.views, "instances": table.instances}
    return rg.Catalog.from_arrays(vectors, table.labels, **columns), vectors


EVEN = clusters([20] * 20)
DATA = {
    "one large class": clusters([600] + [20] * 12),
    "one much-drawn photo a class": sketched([[20] + [1] * 7] * 12),
    "skewed": clusters([8 + 90 // rank for rank in range(1, 21)]),
}


def hard(game=ANY, **options):
    return lambda vectors: samplers.HardDistractors(game, vectors, **options)


FAIR = {
    "hard": hard(),
    "hard of many": hard(nearest=12),
    "hard of other classes": hard(rg.Game(4, distractors="other_class"), nearest=30),
    "hard of one class": hard(rg.Game(4, distractors="same_class")),
    "hard by class": hard(rg.Game(4, distractors="any", match="class")),
    "hard by other instance": hard(rg.Game(4, distractors="any", match="other_instance")),
    "mixed": lambda _: samplers.MixedDistractors(rg.Game(4), 0.3),
    "mixed of other classes": lambda _: samplers.MixedDistractors(
        rg.Game(5, distractors="other_class"), 0.6
    ),
    "set": lambda _: samplers.SeveralTargets(rg.Game(6), 2),
    "concept": lambda _: samplers.SeveralTargets(rg.Game(6), 3, shared=False),
    "sees all": lambda _: samplers.SenderSeesAll(rg.Game(4)),
    "absent": lambda _: samplers.AbsentTarget(rg.Game(4), 0.2),
    "pools": lambda _: samplers.Pools(rg.Game(4)),
    "similar pools": lambda vectors: samplers.Pools(hard()(vectors)),
}


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("name", FAIR)
def test_no_receiver_beats_chance(name, data):
    catalog, vectors = DATA[data]
    report = rg.audit(catalog, FAIR[name](vectors))
    assert report.ok, report


def test_the_receivers_find_the_leaks_that_a_user_asks_for():
    catalog, vectors = EVEN

    def leaks(sampler):
        return rg.audit(catalog, sampler).leaks

    def across(**held_out):
        train, test = catalog.split(**held_out)
        return samplers.AcrossSplits(rg.Game(4), targets=test, distractors=train)

    several = samplers.SeveralTargets(rg.Game(6, distractors="other_class"), 2)
    assert "most central" in leaks(hard(fair=False)(vectors))
    assert "repeated class" in leaks(several)
    assert "class frequency" in leaks(across(classes=5))
    assert "item frequency" in leaks(across(instances=5))


@pytest.mark.parametrize("data", DATA)
def test_mixed_distractors_keep_their_probability_and_their_senders_match(data):
    catalog, _ = DATA[data]
    dealt = samplers.MixedDistractors(rg.Game(4), 0.3).deal(catalog, 0, 0, np.arange(GAMES))
    is_own = catalog.instances[dealt.candidates] == catalog.instances[dealt.sender, None]
    assert np.array_equal(is_own, np.arange(4) == dealt.target[:, None])
    is_alike = catalog.labels[dealt.candidates] == catalog.labels[dealt.sender, None]
    assert is_alike[~is_own].mean() == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize("p", [0.2, 1])
def test_an_absent_target_does_not_show(p):
    catalog, _ = DATA["skewed"]
    largest_is_shown = []
    for absent in (0, p):
        sampler = samplers.AbsentTarget(rg.Game(4), absent)
        shown = sampler.deal(catalog, 0, 0, np.arange(GAMES)).candidates
        largest_is_shown.append((catalog.labels[shown] == 0).any(axis=1).mean())
    assert largest_is_shown[0] == pytest.approx(largest_is_shown[1], abs=0.015)


def test_fair_hard_games_are_as_hard_as_the_others():
    catalog, vectors = EVEN

    def cosine_with_distractors(sampler):
        _, shown, target, _ = sampler.deal(catalog, 0, 0, np.arange(GAMES))
        is_right = np.arange(4) == target[:, None]
        return (vectors[shown] @ vectors[shown[is_right], :, None])[~is_right].mean()

    fair = cosine_with_distractors(hard()(vectors))
    assert fair > 0.9 * cosine_with_distractors(hard(fair=False)(vectors))
    assert fair > 0.5 + cosine_with_distractors(samplers.SenderSeesAll(ANY))


@pytest.mark.parametrize("fair", [True, False])
def test_hard_games_by_class_have_one_answer_and_never_show_the_senders_image(fair):
    catalog, vectors = EVEN
    game = rg.Game(4, distractors="any", match="other_instance")
    dealt = hard(game, fair=fair)(vectors).deal(catalog, 0, 0, np.arange(2000))
    assert not (dealt.candidates == dealt.sender[:, None]).any()
    assert np.array_equal(dealt.info["correct"], np.arange(4) == dealt.target[:, None])
