"""Tells from their names and shapes which arrays are the rows, the labels and the columns."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ...._errors import DataError, some
from ...._table.build import SPLIT_NAME
from .formats import Stored

_USUAL_ROWS = re.compile(r"(image|img|feature|feat|embedding)s?|x|data|0", re.IGNORECASE)
USUAL_LABELS = re.compile(r"(label|target)s?|class(es)?|category|cls|y|1", re.IGNORECASE)
LIKE_LABELS = re.compile("class|label|categor", re.IGNORECASE)
_CLASS_NAMES = re.compile(r"classes|categories|(class|label|target)_?names", re.IGNORECASE)


class Roles(NamedTuple):
    """Each list names one array for each split."""

    splits: list[str]
    rows: list[str]
    labels: list[str]
    """Empty if there are none, and `""` for a split without any."""
    class_names: str | None
    columns: dict[str, list[str]]


def find_roles(
    arrays: Mapping[str, Stored], image_column: str | None, class_column: str | None
) -> Roles:
    """`x_train`, `train_x` and `train/x` are all the part `train` of the array `x`."""
    families: dict[str, dict[str, str]] = {}
    for name in arrays:
        split, stem = split_and_stem(name)
        if families.setdefault(stem, {}).setdefault(split, name) != name:
            families[name] = {"": name}
    rows = _rows(arrays, families, image_column, class_column)
    if list(rows) == [""]:  # Then `is_train` is just a column.
        families = {name: {"": name} for name in arrays}

    def fits(own: Mapping[str, str], splits: Iterable[str] = rows) -> bool:
        pairs = ((own.get(split), rows[split]) for split in splits)
        return all(
            o not in (None, n) and arrays[o].shape[:1] == arrays[n].shape[:1] for o, n in pairs
        )

    columns = {stem: [own[split] for split in rows] for stem, own in families.items() if fits(own)}
    # A test split often comes without its labels.
    partial = {
        stem: [own.get(split, "") for split in rows]
        for stem, own in families.items()
        if (shared := own.keys() & rows.keys()) and fits(own, shared)
    }
    chosen = _labels(arrays, partial, class_column)
    labels = partial.get(chosen, [])
    columns.pop(chosen, None)
    lists = (n for n, a in arrays.items() if len(a.shape) == 1 and not a.is_numbers)
    names = [n for n in lists if _CLASS_NAMES.fullmatch(last_word(n)) and n not in labels]
    names = [name for name in names if not any(name in own for own in columns.values())]
    class_names = names[0] if len(names) == 1 and labels else None
    return Roles(list(rows), list(rows.values()), labels, class_names, columns)


def split_and_stem(name: str) -> tuple[str, str]:
    pieces = re.split(r"([/._-])", name)
    for at, word in enumerate(pieces):
        if SPLIT_NAME.fullmatch(word):
            rest = pieces[: at - 1] + pieces[at + 1 :] if at else pieces[2:]
            return word, "".join(rest) or "data"
    return "", name


def last_word(name: str) -> str:
    return name.rpartition("/")[2]


def listed(arrays: Mapping[str, Stored]) -> str:
    return some([f"{name} {list(array.shape)}" for name, array in arrays.items()], 10) or "nothing"


def _rows(
    arrays: Mapping[str, Stored],
    families: Mapping[str, dict[str, str]],
    wanted: str | None,
    class_column: str | None,
) -> dict[str, str]:
    """The array of rows in each split."""
    if wanted in arrays and wanted is not None:
        return {split_and_stem(wanted)[0]: wanted}
    if wanted is not None:
        if wanted not in families:
            raise DataError(f"image_column={wanted!r} is none of its arrays: {listed(arrays)}")
        return families[wanted]
    tables = [
        stem
        for stem, own in families.items()
        if all(arrays[name].is_numbers and len(arrays[name].shape) > 1 for name in own.values())
    ]
    others = (stem for stem in tables if stem != class_column and not LIKE_LABELS.search(stem))
    tables = [stem for stem in others if not USUAL_LABELS.fullmatch(last_word(stem))] or tables
    choices = [stem for stem in tables if _USUAL_ROWS.fullmatch(last_word(stem))] or tables
    if len(choices) > 1:
        raise DataError(f"choose among {some(choices)} with image_column")
    if not choices:
        raise DataError(
            f"it has no plain array of numbers with a row for each item, only {listed(arrays)}. "
            "Load it yourself, and use Catalog.from_arrays or Catalog.from_dataset"
        )
    return families[choices[0]]


def _labels(
    arrays: Mapping[str, Stored], columns: Mapping[str, list[str]], wanted: str | None
) -> str:
    if wanted is not None:
        for stem, names in columns.items():
            if wanted in (stem, *names):
                return stem
        raise DataError(
            f"class_column={wanted!r} is no array with a value for each item: {listed(arrays)}"
        )
    single = [stem for stem, own in columns.items() if arrays[max(own)].shape[1:] in ((), (1,))]
    choices = [stem for stem in single if USUAL_LABELS.fullmatch(last_word(stem))]
    choices = choices or [stem for stem in single if LIKE_LABELS.search(last_word(stem))]
    if len(choices) > 1:
        raise DataError(f"choose among {some(choices)} with class_column")
    return choices[0] if choices else ""
