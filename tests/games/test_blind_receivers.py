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


def play(sampler, catalog, epoch):
    """What each game shows, and which of that is right."""
    dealt = sampler.deal(catalog, 0, epoch, np.arange(GAMES))
    shown = dealt.candidates
    if shown.ndim == 1:
        size = sampler.games_per_pool
        shown = np.repeat(shown.reshape(-1, size), size, axis=0)
    is_target = np.arange(shown.shape[1]) == dealt.target[:, None]
    return shown, dealt.info.get("correct", is_target)


def gains_over_chance(sampler, catalog, vectors):
    """For each receiver. Some have studied the answers of another epoch."""
    earlier, was_right = play(sampler, catalog, 0)
    shown, is_right = play(sampler, catalog, 1)
    labels = np.asarray(catalog.labels)

    def rate(of_item):
        won = np.bincount(of_item[earlier[was_right]], minlength=len(catalog))
        seen = np.bincount(of_item[earlier.ravel()], minlength=len(catalog))
        return (won / (seen + 1))[of_item[shown]]

    scores = {
        "position": np.broadcast_to(np.arange(shown.shape[1]), shown.shape),
        "item number": shown,
        "centrality": (vectors[shown] @ vectors[shown].mT).sum(axis=2),
        "class size": np.bincount(labels)[labels[shown]],
        "class's wins": rate(labels),
        "item's wins": rate(np.arange(len(catalog))),
        "repeated class": (labels[shown][:, :, None] == labels[shown][:, None]).sum(axis=2),
    }
    chance = 1 / shown.shape[1] * (is_right.sum(axis=1) > 0).mean() * getattr(sampler, "targets", 1)
    return {
        f"{end.__name__} {name}": is_right[np.arange(GAMES), end(score, axis=1)].mean() - chance
        for name, score in scores.items()
        for end in (np.argmax, np.argmin)
    }


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("name", FAIR)
def test_no_receiver_beats_chance(name, data):
    catalog, vectors = DATA[data]
    gains = gains_over_chance(FAIR[name](vectors), catalog, vectors)
    assert {receiver: gain for receiver, gain in gains.items() if abs(gain) > 0.015} == {}


@pytest.mark.parametrize(
    ("make", "receiver"),
    [
        (hard(fair=False), "argmax centrality"),
        (
            lambda _: samplers.SeveralTargets(rg.Game(6, distractors="other_class"), 2),
            "argmax repeated class",
        ),
    ],
)
def test_the_receivers_find_the_leaks_that_a_user_asks_for(make, receiver):
    catalog, vectors = EVEN
    assert gains_over_chance(make(vectors), catalog, vectors)[receiver] > 0.15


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
        shown, _ = play(samplers.AbsentTarget(rg.Game(4), absent), catalog, 0)
        largest_is_shown.append((catalog.labels[shown] == 0).any(axis=1).mean())
    assert largest_is_shown[0] == pytest.approx(largest_is_shown[1], abs=0.015)


def test_fair_hard_games_are_as_hard_as_the_others():
    catalog, vectors = EVEN

    def cosine_with_distractors(sampler):
        shown, is_right = play(sampler, catalog, 0)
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
