"""Receivers that get no message. Each gives every candidate a score, and picks the highest."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from .._arrays import Floats, Ints
from .played import Played

Vectors = Callable[[Ints], NDArray[np.float32]]
"""Gives a vector for each of some items, along a new last axis."""

_VALUES_AT_ONCE = 1 << 22


def blind_wins(
    learned: Played, scored: Played, labels: Ints, vectors: Vectors
) -> dict[str, Floats]:
    """What each receiver wins of each scored game, after it has studied the learned ones."""
    cues: dict[str, Callable[[Played], Ints]] = {
        "position": _positions,
        "class frequency": lambda games: labels[games.candidates],
        "item frequency": lambda games: games.candidates,
        "repeated class": lambda games: _repeats(games, labels),
    }
    scores = {name: _learned_scores(cue, learned, scored) for name, cue in cues.items()}
    centrality = _centrality(scored, vectors)
    scores |= {"most central": centrality, "least central": -centrality}
    return {name: _wins(scored, own) for name, own in scores.items()}


def colour_wins(games: Played, colours: Floats) -> Floats:
    """For a receiver that is told the mean colour of the sender's image, and picks the closest."""
    differences = colours[games.candidates] - colours[games.sender, None]
    return _wins(games, -np.square(differences).sum(axis=2))


def random_wins(games: Played) -> Floats:
    return _wins(games, np.zeros(games.candidates.shape))


def _wins(games: Played, scores: Floats) -> Floats:
    """A tie is a random pick, and wins its share."""
    scores = np.where(games.is_shown, scores, -np.inf)
    is_best = scores == scores.max(axis=1, keepdims=True)
    wins: Floats = (is_best & games.is_right).sum(axis=1) / is_best.sum(axis=1)
    return wins


def _learned_scores(cue: Callable[[Played], Ints], learned: Played, scored: Played) -> Floats:
    """How much more often than by chance a candidate with the same cue has been right."""
    is_shown = learned.is_shown
    seen, asked = cue(learned)[is_shown], cue(scored)
    size = max(seen.max(), asked.max()) + 1
    chance = np.broadcast_to(random_wins(learned)[:, None], is_shown.shape)
    expected = np.bincount(seen, chance[is_shown], size)
    found = np.bincount(seen, learned.is_right[is_shown], size)
    return ((found + 1) / (expected + 1))[asked]


def _positions(games: Played) -> Ints:
    """Told apart by the number of candidates, so that "the last one" can be learned."""
    width = games.candidates.shape[1]
    unshown = width - games.is_shown.sum(axis=1, keepdims=True)
    positions: Ints = unshown * width + np.arange(width)
    return positions


def _repeats(games: Played, labels: Ints) -> Ints:
    """How many of its game's candidates have each one's class."""
    classes = np.where(games.is_shown, labels[games.candidates] + 1, 0)
    in_games = np.arange(len(classes))[:, None] * (classes.max() + 1) + classes
    _, which, counts = np.unique(in_games.ravel(), return_inverse=True, return_counts=True)
    return counts[which].reshape(classes.shape)


def _centrality(games: Played, vectors: Vectors) -> Floats:
    """Each candidate's cosines with the others, summed."""
    candidates, is_shown = games.candidates, games.is_shown
    step = max(1, _VALUES_AT_ONCE // vectors(candidates[:1].clip(0)).size)
    sums = np.empty(candidates.shape)
    for start in range(0, len(candidates), step):
        some = slice(start, start + step)
        shown = np.nan_to_num(vectors(candidates[some].clip(0)), posinf=0, neginf=0)
        shown[~is_shown[some]] = 0
        lengths = np.linalg.norm(shown, axis=2, keepdims=True)
        units = shown / np.where(lengths > 0, lengths, 1)
        sums[some] = np.einsum("gkd,gd->gk", units, units.sum(axis=1))
    return sums.round(4)  # Or rounding errors would break a tie, as that of two candidates.
