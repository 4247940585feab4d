"""What the audit says of games whose leak, or fairness, is known."""

import numpy as np
import pytest

import refgame as rg
from refgame import samplers

LABELS = np.arange(240) // 12
VECTORS = (
    np.random.default_rng(0).normal(size=(240, 8)) + np.sin(LABELS[:, None] * np.arange(8)) * 2
)
CATALOG = rg.Catalog.from_arrays(VECTORS, LABELS)
ANY = rg.Game(4, distractors="any")
RECEIVERS = [
    "position",
    "class frequency",
    "item frequency",
    "repeated class",
    "most central",
    "least central",
]


class Rigged:
    """Makes a target of the candidate with the highest `score`, in a share of the games."""

    def __init__(self, score, share=1.0, game=ANY):
        self.score, self.share, self.game = score, share, game

    def deal(self, catalog, seed, epoch, numbers):
        deal = samplers.deal(self.game, catalog, seed, epoch, numbers)
        shown = deal.candidates
        is_rigged = samplers.Dice.seeded(seed).fork(epoch).fork(numbers).uniform() < self.share
        best = np.where(shown >= 0, self.score(shown), -np.inf).argmax(axis=1)
        target = np.where(is_rigged, best, deal.target)
        return deal._replace(sender=shown[np.arange(len(shown)), target], target=target)


def last(shown):
    return np.arange(shown.shape[1])


def centrality(shown):
    units = (VECTORS / np.linalg.norm(VECTORS, axis=1, keepdims=True))[shown]
    return (units @ units.mT).sum(axis=2)


def recorded(game, games, seed=0):
    """In a random order, and with no word of which are copies or rounds."""
    deal = samplers.deal(game, CATALOG, seed, 0, np.random.default_rng(seed).permutation(games))
    return rg.FixedGames.from_arrays(CATALOG, *deal[:3])


@pytest.mark.parametrize(
    ("score", "receiver"),
    [
        (last, "position"),
        (lambda shown: LABELS[shown], "class frequency"),
        (lambda shown: shown % 12, "item frequency"),
        (centrality, "most central"),
        (lambda shown: -centrality(shown), "least central"),
    ],
)
def test_each_receiver_finds_its_own_leak(score, receiver):
    report = rg.audit(CATALOG, Rigged(score))
    assert list(report.blind) == RECEIVERS
    assert not report.ok
    assert receiver in report.leaks
    assert report.blind[receiver].accuracy > 0.85


def test_a_slight_leak_is_found_and_lies_in_its_interval():
    report = rg.audit(CATALOG, Rigged(last, share=0.04))
    _, low, high = report.blind["position"]
    assert report.leaks == ["position"]
    assert report.chance == 0.25 < low < 0.28 < high < 0.3
    flagged = [line.split()[0] for line in str(report).splitlines() if "LEAK" in line]
    assert flagged == ["position"]


def test_embeddings_are_found_inside_other_samplers():
    unrelated = np.random.default_rng(1).normal(size=(240, 8))
    hard = samplers.HardDistractors(ANY, unrelated, nearest=10, fair=False)
    assert "most central" in rg.audit(CATALOG, samplers.Repeat(hard, 2)).leaks


@pytest.mark.parametrize(
    ("game", "chance", "absent"),
    [
        (samplers.SeveralTargets(rg.Game(6), 2), 1 / 3, 0),
        (samplers.AbsentTarget(rg.Game(5), 0.6), 1 / 5, 0.6),
        (rg.Game(16, distractors="batch", shuffle=False), 1 / 16, 0),
        (rg.Game(4, distractors="any", match="class"), (1 + 3 * 11 / 239) / 4, 0),
    ],
)
def test_chance_follows_the_right_answers(game, chance, absent):
    report = rg.audit(CATALOG, game)
    assert report.chance == pytest.approx(chance, abs=0.003)
    assert report.absent == pytest.approx(absent, abs=0.01)
    assert report.blind["position"].accuracy == pytest.approx(chance, abs=0.015)


def test_a_pool_that_repeats_the_right_class_leaks():
    game = rg.Game(16, distractors="batch", match="class")
    assert "repeated class" in rg.audit(CATALOG, game).leaks


def test_games_with_fewer_candidates_are_scored_on_those_shown():
    scenes = CATALOG.with_columns(scene=np.repeat(np.arange(80), [2, 4] * 40))
    game = rg.Game(4, distractors="any", within="scene", at_least=2)
    report = rg.audit(scenes, game)
    assert report.ok
    assert report.chance == pytest.approx(1 / 3, abs=0.005)
    assert rg.audit(scenes, Rigged(last, game=game)).blind["position"].accuracy == 1


def test_copies_widen_the_interval_and_rounds_are_fair():
    games = ANY, samplers.Repeat(ANY, 50), samplers.Rounds(ANY, 6)
    single, copied, rounds = (rg.audit(CATALOG, game) for game in games)
    assert single.ok
    assert copied.ok
    assert rounds.ok
    assert np.ptp(copied.blind["position"]) > 4 * np.ptp(single.blind["position"])


@pytest.mark.parametrize(
    ("game", "games"),
    [
        (ANY, 100),
        (samplers.Repeat(ANY, 20), 400),
        (samplers.Repeat(ANY, 5), 1000),
        (samplers.Rounds(ANY, 6), 600),
    ],
)
def test_fair_recorded_games_pass_though_they_repeat(game, games):
    passed = [rg.audit(CATALOG, recorded(game, games, seed), seed=seed).ok for seed in range(20)]
    assert sum(passed) >= 19


def test_a_sampler_that_ignores_the_epoch_is_not_learned_by_heart():
    class Same:
        def deal(self, catalog, seed, epoch, numbers):
            return samplers.deal(ANY, catalog, seed, 0, numbers)

    report = rg.audit(CATALOG, Same())
    assert report.ok
    assert report.games == 120


def test_a_file_of_games_on_one_line_up_can_leak(tmp_path):
    lineups = np.random.default_rng(0).permuted(np.tile(np.arange(12), (200, 1)), axis=1)
    games = rg.FixedGames.from_arrays(CATALOG, lineups[:, 0], lineups, np.zeros(200, int))
    games.write(tmp_path / "games.csv")
    assert rg.audit(CATALOG, tmp_path / "games.csv").leaks == ["position"]


def test_the_mean_colour_is_reported_and_is_no_leak(catalog):
    same_photo = rg.audit(catalog, rg.Game(4, sender="photo"))
    assert same_photo.ok
    assert same_photo.colour == 1
    assert rg.audit(catalog, rg.Game(4, sender="sketch")).colour < 0.5
    assert rg.audit(CATALOG, ANY).colour is None


def test_a_seed_fixes_the_report():
    first, again, other = (rg.audit(CATALOG, ANY, seed=seed) for seed in (1, 1, 2))
    assert first == again != other


def test_what_cannot_be_audited_is_refused(catalog):
    with pytest.raises(rg.OptionError, match=r"at least 8 different games .* got 3"):
        rg.audit(CATALOG, recorded(samplers.Repeat(ANY, 100), 300))
    with pytest.raises(rg.OptionError, match="got 0"):
        rg.audit(CATALOG, samplers.AbsentTarget(ANY, 1))
    with pytest.raises(rg.OptionError, match="held_out must have rows of the catalog's kind"):
        rg.audit(CATALOG, ANY, held_out=catalog)


def test_games_need_no_senders_image(catalog):
    _, candidates, target, _ = samplers.deal(rg.Game(4), catalog, 0, 0, np.arange(100))
    report = rg.audit(catalog, rg.FixedGames.from_arrays(catalog, None, candidates, target))
    assert (report.ok, report.colour) == (True, None)
