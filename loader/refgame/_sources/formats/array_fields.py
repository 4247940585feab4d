"""Sorts a file's arrays into the items of each split, and fields with a value for each item."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from ..._errors import DataError, some
from ..._table.build import SPLIT_NAME
from ..._table.column_values import as_numpy
from ..roles import Field, Options, Roles, find_roles, is_like_a_class, named, with_class
from .array_readers import Stored

Family = dict[str, str]
"""For each split, an array's name: `x_train`, `train_x` and `train/x` are all of the family `x`."""

JOIN_THEM = (
    "If they are batches, join them with torch.cat or np.concatenate. If each is one item, stack "
    "them. If each is a class, join them and make labels. Then use Catalog.from_arrays"
)
_ANY_CLASS_NAMES = re.compile(r"(list_)?classes|categories|(class|label|target)_?names", re.I)


def split_and_stem(name: str) -> tuple[str, str]:
    """Both a file and its array may name the split, as in `train_pets/train_x`."""
    split = next(filter(SPLIT_NAME.fullmatch, re.split(r"[/._-]", name)), "")
    if not split:
        return "", name
    word = rf"(?<![^/._-]){split}(_set)?(?![^/._-])"
    return split, re.sub(rf"[._-]{word}|{word}[/._-]?", "", name).rstrip("/") or "data"


class ArrayFields:
    """Raises `DataError` unless the items are plain, and any labels have one value for each."""

    def __init__(self, arrays: Mapping[str, Stored], options: Options, where: str) -> None:
        self._arrays = arrays
        self._where = where
        self._families: dict[str, Family] = {}
        for name in arrays:
            split, stem = split_and_stem(name)
            if split in self._families.get(stem, ()):
                split, stem = "", name
            self._families.setdefault(stem, {})[split] = name
        self.items = self._find_items(options)
        if list(self.items) == [""]:  # Without splits, a name such as `is_train` is a column's.
            self._families = {name: {"": name} for name in arrays}
        self._used = set(self.items.values())
        self.roles = self._find_roles(options)
        self._require_one_order()
        self.columns = {
            name: field
            for name, field in self.roles.columns.items()
            if self.items.keys() <= self._families[name].keys()
        }
        for field in (*self.roles.fields.values(), *self.columns.values()):
            self._used.update(self._own(field.name))
        self.unused = [name for name in arrays if name not in self._used]

    def listed(self, names: Any) -> str:
        return some([f"{name} {list(self._arrays[name].shape)}" for name in names], 10) or "nothing"

    def _find_items(self, options: Options) -> Family:
        wanted = options.image_column
        if wanted and wanted in self._arrays:
            return {split_and_stem(wanted)[0]: wanted}
        if wanted in self._families:
            return self._families[wanted]
        found = f"{self._where} holds {self.listed(self._arrays)}"
        if wanted:
            raise DataError(f"{found}, and so no image_column={wanted!r}")

        examples = {stem: self._arrays[min(own.values())] for stem, own in self._families.items()}
        tables = [stem for stem, one in examples.items() if one.is_numbers and len(one.shape) > 1]
        if not tables:
            raise DataError(f"{found}, but no plain array with a row for each item. {JOIN_THEM}")
        labels = [stem for stem in tables if stem == options.class_column or _may_be_labels(stem)]
        tables = [stem for stem in tables if stem not in labels] or tables
        tables = [stem for stem in tables if examples[stem].shape[1:] != (1,)] or tables
        choices = [stem for stem in tables if named("image", [stem])]
        if "0" in tables and "1" in examples and "1" not in tables:  # The tuple `(rows, labels)`.
            choices = ["0"]

        def kind(stem: str) -> object:
            """Pieces of one array are alike but for their length and a number in their names."""
            return re.sub(r"[-_.]?\d+", "", stem), examples[stem].shape[1:]

        kinds = set(map(kind, choices))
        choices = [stem for stem in tables if kind(stem) in kinds] or tables
        if len(choices) > 1:
            raise DataError(f"{found}: choose among {some(choices)} with image_column. {JOIN_THEM}")
        return self._families[choices[0]]

    def _find_roles(self, options: Options) -> Roles:
        others = [stem for stem in self._families if not self._used & set(self._own(stem))]
        name_lists = [stem for stem in others if self._lists_names(stem, others)]
        others = [stem for stem in others if stem not in name_lists]
        fields = {stem: self._field(stem) for stem in others if self._fits(stem)}
        wanted = options.class_column
        if wanted and wanted in self._arrays and wanted not in self._families:
            wanted = split_and_stem(wanted)[1]

        misfits = [stem for stem in others if stem not in fields]
        if wanted and wanted in misfits:
            raise self._misfit(wanted)
        roles = find_roles(fields.values(), Options(None, wanted), self._where)
        if wanted is None and "class" not in roles.fields:
            lost = list(filter(self._is_meant_as_labels, misfits))
            if lost:
                raise self._misfit(lost[0])
            if "1" in fields:  # The tuple `(rows, labels)`.
                roles = with_class(roles, fields["1"])

        labels = roles.fields.get("class")
        is_numbered = labels and self._arrays[self._own(labels.name)[0]].is_numbers
        has_single_labels = labels and self._arrays[self._own(labels.name)[0]].is_single
        is_list = any(self._arrays[name].may_be_batches for name in self.items.values())
        if is_list and not has_single_labels:
            items = self.listed(self.items.values())
            raise DataError(f"{self._where}: {items} is a list of tensors. {JOIN_THEM}")
        if labels and is_numbered:
            has_rivals = any(map(_may_be_labels, roles.columns)) and not named(
                "class", [labels.name]
            )
            names = self._class_names(labels.name, name_lists, has_rivals)
            roles = with_class(roles, labels._replace(class_names=names))
        return roles

    def _is_meant_as_labels(self, stem: str) -> bool:
        """Whether it is called labels, or is like them and lies along another axis of the items."""
        family = self._families[stem]
        if not family.keys() & {"", *self.items}:
            return False
        axes = {size for name in self.items.values() for size in self._arrays[name].shape[1:]}
        is_across = any(axes & set(self._arrays[name].shape) for name in family.values())
        is_called_so = stem == "1" or bool(named("class", stem.split("/")))
        return is_called_so or (is_across and is_like_a_class(stem))

    def _misfit(self, stem: str) -> DataError:
        return DataError(
            f"{self._where}: {self.listed(self._families[stem].values())} is no plain array with a "
            f"label for each item of {self.listed(self.items.values())}. Both need the items along "
            "their first axis: transpose them, or concatenate batches, for Catalog.from_arrays. "
            "Or pass class_column=False for no classes"
        )

    def _own(self, stem: str) -> list[str]:
        """A family's arrays in the splits that have items."""
        return [name for split, name in self._families[stem].items() if split in self.items]

    def _fits(self, stem: str) -> bool:
        """A split may lack the array, as test sets lack labels."""
        fits = [
            self._arrays[name].shape[:1] == self._arrays[self.items[split]].shape[:1]
            for split, name in self._families[stem].items()
            if split in self.items
        ]
        return bool(fits) and all(fits)

    def _field(self, stem: str) -> Field:
        is_single = self._arrays[self._own(stem)[0]].is_single
        return Field(stem, partial(self._values, stem), is_costly=not is_single)

    def _values(self, stem: str) -> Any:
        family = self._families[stem]
        if self.items.keys() <= family.keys():
            return np.concatenate([self._read(family[split]) for split in self.items])
        values: list[Any] = []
        for split, items in self.items.items():
            gaps = [None] * self._arrays[items].shape[0]
            values += self._read(family[split]).tolist() if split in family else gaps
        return values

    def _read(self, name: str) -> Any:
        return as_numpy(self._arrays[name].open())

    def _lists_names(self, stem: str, others: list[str]) -> bool:
        """Whether it has a text for each class, and not for each item."""
        name = min(self._families[stem].values())
        array = self._arrays[name]
        is_called_so = _ANY_CLASS_NAMES.fullmatch(_last(stem)) or stem.endswith("label_names")
        if not is_called_so or array.is_numbers or len(array.shape) != 1:
            return False
        has_labels = named("class", set(others) - {stem})
        is_distinct = len(set(self._read(name).tolist())) == array.shape[0]
        return not self._fits(stem) or bool(has_labels and is_distinct)

    def _class_names(self, labels: str, lists: list[str], has_rivals: bool) -> dict[int, str]:
        """`fine_label_names` are those of `fine_labels`, and `classes` of the only labels."""
        stems = [stem for stem in lists if stem == labels.removesuffix("s") + "_names"]
        if not stems and not has_rivals:
            stems = [stem for stem in lists if _ANY_CLASS_NAMES.fullmatch(_last(stem))]
        arrays = [
            name for stem in stems for name in self._own(stem) or self._families[stem].values()
        ]
        found = {tuple(self._read(name).tolist()) for name in arrays}
        if len(found) > 1:
            raise DataError(
                f"{self._where}: the class names in {some(arrays)} differ. Give each item its "
                "class's name, and use Catalog.from_arrays"
            )
        self._used.update(arrays)
        names = next(iter(found), ())
        texts = (n.decode(errors="surrogateescape") if isinstance(n, bytes) else n for n in names)
        return dict(enumerate(texts))

    def _require_one_order(self) -> None:
        """Two files or groups may each list their items, as `features/ids` and `labels/ids`."""
        first_of: dict[str, Field] = {}
        for field in self.roles.columns.values():
            first = first_of.setdefault(_last(field.name), field)
            if first is field or first.is_costly or field.is_costly:
                continue
            one, other = (list(map(str, each.read())) for each in (first, field))
            if one != other and set(one) == set(other) and len(set(one)) == len(one):
                raise DataError(
                    f"{self._where}: {first.name!r} and {field.name!r} list the items in different "
                    "orders. Give Catalog.from_arrays the keys, and the labels as a dict from those"
                )


def _may_be_labels(stem: str) -> bool:
    return bool(named("class", [stem])) or is_like_a_class(_last(stem))


def _last(stem: str) -> str:
    return stem.rpartition("/")[2]
