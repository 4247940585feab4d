"""The class list and the three pair files that the training scripts read at their start."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from .._errors import DataError, OptionError, some, warn
from .._games.game import Game
from .._loader.catalog import Catalog
from ..samplers._fixed.games import FixedGames
from ._library import PHOTO_SUFFIX, PHOTOS_PER_CLASS, SKETCH_SUFFIX, sketch_of

# The outputs of the scripts' classifier.
_MOST_TRAINING_CLASSES = 30
# That classifier learns from 7 sketches of each class, and needs one more for its test.
_FEWEST_SKETCHES = 8
# The scripts cut a line at white space, and a name at its first `_ske`.
_NAME = re.compile(r"(?!.*_ske.*_(img|ske)\.jpg)[^\s/]+/[^\s/]+_(img|ske)\.jpg")


def script_files(
    catalog: Catalog, game: Game, games: int, seed: int, unseen_classes: int | str | None
) -> dict[str, list[str]]:
    """The lines of each file, by what its name has after `--split_root`."""
    odd = [key for key in catalog.keys if not (_NAME.fullmatch(key) and key.isprintable())]
    if odd:
        raise DataError(
            f"the scripts read only <class>/<name>{PHOTO_SUFFIX} and <class>/<name>{SKETCH_SUFFIX},"
            f" with no space or other '_ske' in the path; got {some(odd, 3)}"
        )
    if unseen_classes is None:
        count = len(np.unique(catalog.labels))
        unseen_classes = max(game.candidates, count // 4, count - _MOST_TRAINING_CLASSES)
    seen, unseen = catalog.split(classes=unseen_classes, seed=seed)
    photos = _photos_by_class(seen)
    if len(photos) > _MOST_TRAINING_CLASSES:
        warn(f"the scripts' classifier has {_MOST_TRAINING_CLASSES} outputs: give it {len(photos)}")

    trained = _trained_on(seen, photos)
    if trained.all():
        raise DataError(
            f"the scripts train on a class's first {PHOTOS_PER_CLASS} photos, and no class has "
            "more, so none is left to be unseen"
        )
    parts = {
        "_train.txt": seen.select(trained),
        "_unseen.txt": seen.select(~trained),
        "_unseen_cate.txt": unseen,
    }
    files = {}
    for ending, part in parts.items():
        try:
            files[ending] = _pair_lines(part, game, games, seed)
        except OptionError as error:
            raise OptionError(f"for the file *{ending}: {error}") from None
    _require_sketches_to_classify(files["_train.txt"], list(photos))
    # The scripts throw this file's last line away.
    return files | {"_category.txt": [*photos, ""]}


def _folder_of(key: str) -> str:
    return key.partition("/")[0]


def _photos_by_class(catalog: Catalog) -> dict[str, list[str]]:
    photos: dict[str, list[str]] = {}
    for key in sorted(catalog.keys):
        if key.endswith(PHOTO_SUFFIX):
            photos.setdefault(_folder_of(key), []).append(key)
    return photos


def _trained_on(catalog: Catalog, photos: dict[str, list[str]]) -> np.ndarray:
    """Marks the items that `get_batch_random` can draw."""
    first = [photo for names in photos.values() for photo in names[:PHOTOS_PER_CLASS]]
    drawn = {*first, *map(sketch_of, first)}
    missing = sorted(drawn - set(catalog.keys))
    if missing:
        raise DataError(f"the scripts would train on sketches that are missing: {some(missing, 3)}")
    return np.array([key in drawn for key in catalog.keys])


def _pair_lines(part: Catalog, game: Game, games: int, seed: int) -> list[str]:
    keys = part.keys
    games = max(games, len(part.items("sketch")))
    deal = FixedGames.sample(part, game, games, seed=seed).deal(part, seed, 0, np.arange(games))
    if "correct" in deal.info:
        raise OptionError("a pair file has one right candidate: use other --distractors")
    if not (
        keys[deal.sender[0]].endswith(SKETCH_SUFFIX)
        and keys[deal.candidates[0, 0]].endswith(PHOTO_SUFFIX)
    ):
        raise OptionError("in a pair file, the sender sees a sketch and the receiver photos")
    # The classifier passes over a repeated sender only if its lines follow each other. Otherwise
    # it would be tested on sketches that it has learned.
    senders = [keys[item] for item in deal.sender]
    lines = []
    for number in sorted(range(games), key=senders.__getitem__):
        candidates = [sketch_of(keys[item]) for item in deal.candidates[number]]
        lines.append(" ".join([*candidates, senders[number], str(deal.target[number])]))
    return lines


def _require_sketches_to_classify(lines: Sequence[str], classes: Sequence[str]) -> None:
    sketches = Counter(map(_folder_of, {line.split()[-2] for line in lines}))
    few = [name for name in classes if sketches[name] < _FEWEST_SKETCHES]
    if few:
        raise DataError(
            f"the scripts' classifier needs games on {_FEWEST_SKETCHES} sketches of each training "
            f"class, and these have fewer: {some(few)}. Leave them out with --classes"
        )
