"""Sorts a file's arrays into the items of each split, and fields with a value for each item."""

import re
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from ..._errors import DataError, some
from ..._table.build import SPLIT_NAME
from ..._table.column_values import as_numpy
from ..roles import Field, Options, Roles, find_roles, is_like_a_class, named, with_class
from ..sheets import joined
from .array_readers import Stored

JOIN_THEM = (
    "If they are batches, join them with torch.cat or np.concatenate. If each is one item, stack "
    "them. If each is a class, join them and make labels. Then use Catalog.from_arrays"
)


def split_and_stem(name: str) -> tuple[str, str]:
    """`x_train`, `train/x` and `train/train_set_x` all give the split `train` and the stem `x`."""
    split = next(filter(SPLIT_NAME.fullmatch, re.split(r"[/._-]", name)), "")
    if not split:
        return "", name
    word = rf"(?<![^/._-]){split}(_set)?(?![^/._-])"
    return split, re.sub(rf"[._-]{word}|{word}[/._-]?", "", name).rstrip("/") or "data"


def may_be_labels(name: str) -> bool:
    return bool(named("class", [name])) or is_like_a_class(name.rpartition("/")[2])


class ArrayFields:
    """Raises `DataError` unless the items are plain, and any labels have one value for each."""

    def __init__(self, arrays: Mapping[str, Stored], options: Options, where: str) -> None:
        self._arrays = arrays
        self._where = where
        self._stems: dict[str, dict[str, str]] = {}
        """For each stem and split, an array's name."""
        for name in arrays:
            split, stem = split_and_stem(name)
            if split in self._stems.get(stem, ()):
                split, stem = "", name
            self._stems.setdefault(stem, {})[split] = name
        self.items = self._find_items(options)
        """For each split, the array of its items."""
        if list(self.items) == [""]:  # Without splits, a name such as `is_train` is a column's.
            self._stems = {name: {"": name} for name in arrays}
        self._used = set(self.items.values())
        self.roles = self._find_roles(options.class_column)
        self._require_one_order()
        self.columns = {n: field for n, field in self.roles.columns.items() if self._is_whole(n)}
        for field in (*self.roles.fields.values(), *self.columns.values()):
            self._used.update(self._own(field.name).values())
        self.unused = [name for name in arrays if name not in self._used]

    def listed(self, names: Iterable[str]) -> str:
        return some(list(map(self.with_shape, names)), 10) or "nothing"

    def with_shape(self, name: str) -> str:
        return f"{name} {list(self._arrays[name].shape)}"

    def _find_items(self, options: Options) -> dict[str, str]:
        wanted = options.image_column
        if wanted and wanted in self._arrays:
            return {split_and_stem(wanted)[0]: wanted}
        if wanted in self._stems:
            return self._stems[wanted]
        found = f"{self._where} holds {self.listed(self._arrays)}"
        if wanted:
            raise DataError(f"{found}, and so no image_column={wanted!r}")

        examples = {stem: self._arrays[min(own.values())] for stem, own in self._stems.items()}
        tables = [stem for stem, one in examples.items() if one.is_numbers and len(one.shape) > 1]
        if not tables:
            raise DataError(f"{found}, but no plain array with a row for each item. {JOIN_THEM}")
        labels = [stem for stem in tables if stem == options.class_column or may_be_labels(stem)]
        tables = [stem for stem in tables if stem not in labels] or tables
        tables = [stem for stem in tables if not examples[stem].is_single] or tables
        # Pieces of one array are alike but for their length and a number in their names.
        kinds = {
            stem: (re.sub(r"[-_.]?\d+", "", stem), examples[stem].shape[1:]) for stem in tables
        }
        likely = {kinds[stem] for stem in tables if named("image", [stem])}
        choices = [stem for stem in tables if kinds[stem] in likely] or tables
        if len(choices) > 1:
            raise DataError(f"{found}: choose among {some(choices)} with image_column. {JOIN_THEM}")
        return self._stems[choices[0]]

    def _find_roles(self, wanted: Any) -> Roles:
        own = [stem for stem in self._stems if self._own(stem)]
        others = [stem for stem in own if not self._used & set(self._own(stem).values())]
        name_lists = [stem for stem in others if self._lists_class_names(stem, others)]
        others = [stem for stem in others if stem not in name_lists]
        if wanted in self._arrays and wanted not in self._stems:
            wanted = split_and_stem(wanted)[1]
        fields = [self._field(stem) for stem in others if self._fits(stem)]
        misfits = [stem for stem in others if not self._fits(stem)]
        if wanted in misfits:
            raise self._misfit(wanted)
        roles = find_roles(fields, Options(None, wanted), self._where)
        labels = roles.fields.get("class")
        lost = list(filter(may_be_labels, misfits))
        if lost and not labels and wanted is None:
            raise self._misfit(lost[0])
        if not labels:
            return roles
        # `fine_label_names` are those of `fine_labels`, and `classes` those of the only labels.
        if not named("class", [labels.name]) and any(map(may_be_labels, roles.columns)):
            name_lists = [stem for stem in name_lists if stem.startswith(labels.name.rstrip("s"))]
        return with_class(roles, labels._replace(class_names=self._class_names(name_lists)))

    def _misfit(self, stem: str) -> DataError:
        return DataError(
            f"{self._where}: {self.listed(self._stems[stem].values())} is no plain array with a "
            f"label for each item of {self.listed(self.items.values())}. Both need the items along "
            "their first axis: transpose them, or concatenate batches, for Catalog.from_arrays. "
            "Or pass class_column=False for no classes"
        )

    def _own(self, stem: str) -> dict[str, str]:
        """Its arrays by split, without those of splits that were not chosen."""
        return {s: name for s, name in self._stems[stem].items() if not s or s in self.items}

    def _is_whole(self, stem: str) -> bool:
        """A split may lack an array, as test sets lack labels."""
        return self._own(stem).keys() == self.items.keys()

    def _fits(self, stem: str) -> bool:
        counts = {split: self._arrays[name].shape[:1] for split, name in self.items.items()}
        own = self._own(stem).items()
        return all(self._arrays[name].shape[:1] == counts.get(split) for split, name in own)

    def _field(self, stem: str) -> Field:
        own = {
            split: Field(
                name, partial(self._read, name), is_costly=not self._arrays[name].is_single
            )
            for split, name in self._own(stem).items()
        }
        sizes = [self._arrays[name].shape[0] for name in self.items.values()]
        return joined(stem, list(map(own.get, self.items)), sizes)

    def _read(self, name: str) -> Any:
        return as_numpy(self._arrays[name].open())

    def _lists_class_names(self, stem: str, others: list[str]) -> bool:
        """Whether it has a text for each class, and not for each item."""
        name = min(self._own(stem).values())
        array = self._arrays[name]
        if not named("class names", [stem]) or array.is_numbers or len(array.shape) != 1:
            return False
        is_distinct = len(set(self._read(name).tolist())) == array.shape[0]
        return not self._fits(stem) or (is_distinct and bool(named("class", set(others) - {stem})))

    def _class_names(self, stems: list[str]) -> dict[int, str]:
        arrays = [name for stem in stems for name in self._own(stem).values()]
        self._used.update(arrays)
        found = {tuple(self._read(name).tolist()) for name in arrays}
        if len(found) > 1:
            raise DataError(
                f"{self._where}: the class names in {some(arrays)} differ. Give each item its "
                "class's name, and use Catalog.from_arrays"
            )
        return dict(enumerate(next(iter(found), ())))

    def _require_one_order(self) -> None:
        """Two files or groups may each list their items, as `features/ids` and `labels/ids`."""
        first_of: dict[str, Field] = {}
        for field in self.roles.columns.values():
            first = first_of.setdefault(field.name.rpartition("/")[2], field)
            if first is field or first.is_costly or field.is_costly:
                continue
            one, other = (list(map(str, each.read())) for each in (first, field))
            if one != other and set(one) == set(other) and len(set(one)) == len(one):
                raise DataError(
                    f"{self._where}: {first.name!r} and {field.name!r} list the items in different "
                    "orders. Give Catalog.from_arrays the keys, and the labels as a dict from those"
                )
