"""Games within a group, with as many candidates as the group can give."""

import pickle

import numpy as np
import pytest

import refgame as rg
from refgame import samplers

pytestmark = pytest.mark.filterwarnings("ignore:never shown")

GAMES = 40_000


def scenes():
    """60 scenes of 1 to 12 photos, whose classes and numbers of sketches are very uneven."""
    random = np.random.default_rng(0)
    scene = np.repeat(np.arange(60), np.arange(60) % 12 + 1)
    labels = np.minimum(random.geometric(0.3, len(scene)), 9)
    sketched = np.repeat(np.arange(len(scene)), random.choice([1, 1, 1, 6], len(scene)))
    instances = np.concatenate([np.arange(len(scene)), sketched])
    views = (np.arange(len(instances)) >= len(scene)).astype(int)
    rows = np.arange(1.0, len(instances) + 1)[:, None]
    catalog = rg.Catalog.from_arrays(rows, labels[instances], views=views, instances=instances)
    return catalog.with_columns(
        scene=np.where(views, np.nan, scene[instances]),
        side=instances % 2,
        prior=random.choice([0, 1, 1, 9], len(instances)),
    )


SCENES = scenes()
SCENE, LABELS = SCENES.columns["scene"], SCENES.labels


def deal(game, count=2000, catalog=SCENES):
    return samplers.deal(game, catalog, 0, 0, np.arange(count))


def lineups(dealt):
    return [row[row >= 0] for row in dealt.candidates]


@pytest.mark.parametrize("distractors", ["classes", "other_class", "same_class", "any"])
def test_a_game_has_as_many_candidates_as_its_group_allows(distractors):
    dealt = deal(rg.Game(5, within="scene", at_least=2, distractors=distractors))
    assert np.array_equal(dealt.info["shown"], dealt.candidates != -1)
    assert (np.diff(dealt.info["shown"].astype(int)) <= 0).all()
    for sender, target, shown in zip(dealt.sender, dealt.target, lineups(dealt), strict=True):
        right = shown[target]
        assert SCENES.instances[right] == SCENES.instances[sender]
        assert len(set(shown)) == len(shown) >= 2
        assert set(SCENE[shown]) == {SCENE[right]}
        counts = np.bincount(LABELS[SCENE[right] == SCENE])
        most, classmates = {
            "classes": (np.count_nonzero(counts), 1),
            "other_class": (1 + counts.sum() - counts.max(), 1),
            "same_class": (counts[LABELS[right]], len(shown)),
            "any": (counts.sum(), None),
        }[distractors]
        assert len(shown) == min(most, 5)
        assert classmates in (None, np.sum(LABELS[shown] == LABELS[right]))
        assert distractors != "classes" or len(set(LABELS[shown])) == len(shown)


def blind_scores(game):
    """For each number of candidates and each blind receiver: its wins, in standard deviations."""
    dealt = deal(game, 2 * GAMES)
    items, is_shown = dealt.candidates, dealt.candidates >= 0
    is_target = np.arange(items.shape[1]) == dealt.target[:, None]
    sizes = is_shown.sum(axis=1)
    scene = np.nan_to_num(SCENE).astype(int)[items]
    in_group = np.zeros((60, 10), int)
    np.add.at(in_group, (scene[is_shown], LABELS[items][is_shown]), 1)
    clues = {
        "position": np.arange(items.shape[1]) + 10 * sizes[:, None],
        "class": LABELS[items],
        "item": items % len(SCENES),
        "class in its group": 10 * scene + LABELS[items],
        "repeats": ((LABELS[items][:, None] == LABELS[items][..., None]) & is_shown[:, None]).sum(
            2
        ),
    }
    guesses = {"most frequent in its group": in_group[scene, LABELS[items]]}
    for name, clue in clues.items():
        seen = np.bincount(clue[:GAMES][is_shown[:GAMES]], minlength=1000 + len(SCENES))
        won = np.bincount(clue[:GAMES][is_target[:GAMES]], minlength=len(seen))
        guesses[name] = ((won + 1) / (seen + 4))[clue]
    scores = {}
    for name, guess in guesses.items():
        wins = (np.where(is_shown, guess, -1).argmax(axis=1) == dealt.target)[GAMES:]
        for size in np.unique(sizes):
            own = wins[sizes[GAMES:] == size]
            spread = np.sqrt((size - 1) / size**2 / len(own))
            scores[size, name] = (own.mean() - 1 / size) / spread
    return scores


@pytest.mark.parametrize(
    "rules",
    [
        {},
        {"at_least": None},
        {"distractors": "any"},
        {"distractors": "same_class"},
        {"distractors": "same_class", "within": None, "candidates": 9},
        {"distractors": "any", "match": "class"},
        {"match": "other_instance"},
        {"weights": "prior"},
        {"distractors": "any", "weights": "prior", "within": ["scene", "side"]},
    ],
    ids=str,
)
def test_blind_receivers_get_chance_for_each_number_of_candidates(rules):
    scores = blind_scores(rg.Game(**{"within": "scene", "at_least": 2} | rules))
    assert max(map(abs, scores.values())) < 4


def test_those_receivers_win_where_nothing_is_evened_out():
    scores = blind_scores(rg.Game(within="scene", at_least=2, draw="epoch"))
    assert all(scores[size, "item"] > 10 for size in (2, 3, 4))
    with pytest.warns(rg.RefgameWarning, match="a receiver can learn"):
        deal(rg.Game(within="scene", at_least=2, draw="class"))


def test_small_groups_are_left_out_with_a_count_and_all_others_have_their_turn():
    photos = SCENES.select(SCENES.items("photo"))
    with pytest.warns(rg.RefgameWarning, match=r"15 of 60 groups, 30 items.*at_least=2"):
        games = rg.GameDataset(photos, rg.Game(4, within="scene", distractors="any"), images=None)
    large = np.flatnonzero(photos.columns["scene"] % 12 >= 3)
    assert sorted(game["sender_index"] for game in games) == large.tolist()


def test_only_real_candidates_are_correct_and_no_group_has_only_right_ones():
    dealt = deal(rg.Game(12, within="scene", at_least=2, distractors="any", match="class"))
    alike = LABELS[dealt.candidates] == LABELS[dealt.sender, None]
    assert np.array_equal(dealt.info["correct"], alike & dealt.info["shown"])
    assert (dealt.info["correct"] != dealt.info["shown"]).any(axis=1).all()


def test_games_go_by_the_groups_and_not_by_how_they_are_written():
    game = rg.Game(4, within=["side", "scene"], at_least=2)
    renamed = SCENES.with_columns(scene=[f"room {99 - scene}" for scene in SCENE])
    assert np.array_equal(deal(game).candidates, deal(game, catalog=renamed).candidates)
    assert (
        game == rg.Game(4, within=("scene", "side"), at_least=2) == pickle.loads(pickle.dumps(game))
    )

    state = rg.GameLoader(SCENES, game, 8).state_dict()
    rg.GameLoader(renamed, game, 8).load_state_dict(state)
    with pytest.raises(rg.StateError):
        rg.GameLoader(SCENES.with_columns(scene=SCENE // 2), game, 8).load_state_dict(state)


def test_the_games_of_a_seed_stay_the_same():
    catalog = rg.Catalog.from_arrays(np.zeros((9, 1)), [0, 1, 0, 0, 1, 2, 3, 4, 4])
    catalog = catalog.with_columns(scene=[0, 0, 0, 1, 1, 1, 1, 1, 1])
    dealt = deal(rg.Game(3, within="scene", at_least=2), 4, catalog)
    assert dealt.candidates.tolist() == [[6, 8, 4], [3, 6, 8], [0, 1, -1], [4, 6, 8]]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"within": 3}, "a column's name"),
        ({"within": "room"}, "no column 'room'"),
        ({"within": "scene", "receiver": "sketch"}, "no value for"),
        ({"within": "scene", "candidates": 13, "distractors": "any"}, "the best gives 12"),
        ({"at_least": 5}, "from 2 to 4"),
        ({"within": "scene", "distractors": "batch"}, "Pools"),
        ({"at_least": 2, "distractors": "any", "match": "other_instance"}, "own instance"),
    ],
)
def test_impossible_rules_are_refused(rules, message):
    with pytest.raises(rg.OptionError, match=message):
        deal(rg.Game(**rules))


@pytest.mark.parametrize(
    ("make", "follows"),
    [
        (samplers.SenderSeesAll, {"within", "at_least"}),
        (lambda game: samplers.Repeat(game, 2), {"within", "at_least"}),
        (lambda game: samplers.Rounds(game, 3), {"within", "at_least"}),
        (lambda game: samplers.AbsentTarget(game, 0.5), {"within"}),
        (samplers.Pools, {"within"}),
        (lambda game: samplers.SeveralTargets(game, 2), set()),
        (lambda game: samplers.MixedDistractors(game, 0.5), set()),
        (lambda game: samplers.HardDistractors(game, SCENES.load()), set()),
        (lambda game: samplers.AcrossSplits(game, targets=SCENES, distractors=SCENES), set()),
    ],
)
def test_samplers_follow_each_option_or_refuse_it(make, follows):
    for option, value in {"within": "scene", "at_least": 2}.items():
        if option not in follows:
            with pytest.raises(rg.OptionError, match=f"cannot play a game with {option}"):
                make(rg.Game(4, **{option: value}))
    if not follows:
        return
    at_least = 2 if "at_least" in follows else None
    dealt = deal(make(rg.Game(4, within="scene", at_least=at_least)), 400)
    rows = dealt.candidates.reshape(-1, 4)
    assert all(len(set(SCENE[row[row >= 0]])) == 1 for row in rows)
    assert (rows == -1).any() == bool(at_least)
    if dealt.sender.ndim == 2:
        assert np.array_equal(dealt.sender >= 0, dealt.info["shown"])
