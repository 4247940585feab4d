"""Gives a data set's fields their roles, by one table of names and the user's options.

A source describes its rows as named `Field`s, and knows nothing of labels. `find_roles` says which
fields are the images, the class, the instance, the view and the split. The rest are columns.
`table_of` then reads those fields, checks them, and makes the table. Nothing here touches a file.

Example:
    fields = [
        Field("image", lambda: ["a.jpg", "b.jpg"], holds_images=True),
        Field("label", lambda: [1, 0], class_names={0: "cat", 1: "dog"}),
        Field("caption", lambda: ["it barks", "it purrs"]),
    ]
    roles = find_roles(fields, Options(), "the pets")
    assert list(roles.images) == ["image"] and list(roles.columns) == ["caption"]
    assert table_of(["a.jpg", "b.jpg"], roles).classes == ("cat", "dog")
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from .._arrays import Ints
from .._errors import DataError, some
from .._table.build import ONLY_CLASS, UNLABELLED, numbers_first
from .._table.column_types import GAPS
from .._table.table import PHOTO, SKETCH, VIEWS, Table, composed

NAMES = {
    "image": (
        r"path|file_name",
        r"file|file_?(name|path)|image|img|photo|x",
        r"(image|img|photo)s?_?(file)?_?(path|name|id|bytes|data)?s?|jpe?g|png|webp|input"
        r"|(feature|feat|embedding)s?|data|(image|img|photo)_(jpe?g|png|webp)",
        r"input_(jpe?g|png|webp)|((image|img|photo|input)_)?(bmp|tiff?|gif|avif|hei[cf]|ppm)",
    ),
    # In a list of files, these hold images even where their texts have no extension.
    "path": (r"path|file_name", r"file|file_?(name|path)|image"),
    "id": (r"(image|img|photo|file)_?(file)?_?(path|name|id)?s?", r"id"),
    "class": (
        r"cls",
        r"class(es)?|labels?",
        r"category",
        r"(class|label|category)_?(name|id|idx|index)|targets?|y",
        r".*_cls|(cls|class|label|category)_(txt|text|json)|cls_(id|index)",
    ),
    "class names": (r"(list_)?classes|categories|(\w+_)?(class|label|target)_?names",),
    "instance": (r"instance",),
    "view": (r"view",),
    "split": (r"split",),
    "crowd": (r"(is_?)?crowd|is_?group_?of",),
    "image height": (r"(image|img)_?h(eight)?",),
    "image width": (r"(image|img)_?w(idth)?",),
}
"""For each role, the names that give it, in any case. An earlier line wins over a later one."""
_BOX = r"(b?box|bounding_?box)"
_CORNERS = (r"x_?min|min_?x|left", r"y_?min|min_?y|top")
_CENTRES = (r"x_?cent(er|re)|cent(er|re)_?x|cx|xc", r"y_?cent(er|re)|cent(er|re)_?y|cy|yc")
BOX_NAMES = (
    ("xyxy", (*_CORNERS, r"x_?max|max_?x|right", r"y_?max|max_?y|bottom")),
    ("xyxy", ("x_?1", "y_?1", "x_?2", "y_?2")),
    ("xyxy", ("x_?0", "y_?0", "x_?1", "y_?1")),
    *(("xywh", (*_CORNERS, *size)) for size in (("w", "h"), ("width", "height"))),
    *(("cxcywh", (*_CENTRES, *size)) for size in (("w", "h"), ("width", "height"))),
    *(("xywh", ("x", "y", *size)) for size in (("w", "h"), ("width", "height"))),
    ("", (_BOX,)),
)
"""The names that give a box, each maybe after `box_`, and their order. An earlier line wins."""
_SKETCH = re.compile(r"sketch|(?<![a-z])ske(?![a-z])", re.IGNORECASE)
_LIKE_A_CLASS = re.compile(
    r"class(?!i)|label|categor|species|synset|(?<![a-z])(cls|breed|genre|wnid)|^kind$", re.I
)
_WORDS_OF_A_SENTENCE = 3
_NO_CLASSES = "or pass class_column=False for no classes"


class Field(NamedTuple):
    """Something that each row of a data set has."""

    name: str
    read: Callable[[], Any]
    """Gives a list or an array with a value for each row, and None for a gap. It is called only
    when needed, and maybe more than once."""
    holds_images: bool = False
    """Whether its values could be the items: pictures, their files, or rows of features."""
    class_names: Mapping[int, str] | None = None
    """What the data set itself calls the numbers in this field."""
    keeps_empty_classes: bool = False
    """Whether all of those are classes, so that the data set's other files number them alike."""
    is_costly: bool = False
    """If so, it is not read just to see whether it looks like labels."""


class Options(NamedTuple):
    """What the user has said about the fields."""

    image_column: str | None = None
    class_column: str | Literal[False] | None = None


@dataclass(frozen=True)
class Roles:
    where: str
    """Names the data set in messages."""
    images: dict[str, int]
    """The fields that are items, each with its view. Empty if no field holds images."""
    fields: dict[str, Field]
    """By role, those found of "class", "instance", "view" and "split"."""
    columns: dict[str, Field]
    unused_images: list[str]
    """Further fields that hold images, such as masks. The source should name them in a warning."""
    options: Options


def find_roles(fields: Iterable[Field], options: Options, where: str) -> Roles:
    """Raises `DataError` if an option names no field, or if the names leave two readings."""
    rest: dict[str, Field] = {}
    for field in fields:
        if field.name in rest:
            raise DataError(f"{where} has several columns called {field.name!r}: rename them")
        rest[field.name] = field
    images = image_views(list(rest.values()), options.image_column, where)
    rest = {name: field for name, field in rest.items() if name not in images}

    found = {}
    for role in ("class", "instance", "view", "split"):
        if role == "class":
            chosen = _class_field(rest, options.class_column, where)
        else:
            chosen = _plain_field(role, rest, where)
        if chosen:
            found[role] = rest.pop(chosen)
    columns = {name: field for name, field in rest.items() if not field.holds_images}
    unused_images = [name for name in rest if name not in columns]
    return Roles(where, images, found, columns, unused_images, options)


def named(role: str, names: Iterable[str]) -> list[str]:
    """Those of the names that have the best claim to a role."""
    names = list(names)
    for pattern in NAMES[role]:
        found = [name for name in names if re.fullmatch(pattern, _plain(name))]
        if found:
            return found
    return []


class BoxFields(NamedTuple):
    fields: list[Field]
    """Four with a number each, or one with all four."""
    order: str
    """Empty if the names do not tell."""
    may_be_centres: bool
    image_size: list[Field]
    """The height and the width of the image that a box was drawn on, if they are given."""


def box_fields(columns: Mapping[str, Field]) -> BoxFields | None:
    def called(pattern: str) -> list[Field]:
        found = [name for name in columns if re.fullmatch(f"{_BOX}_?({pattern})", _plain(name))]
        found = found or [name for name in columns if re.fullmatch(pattern, _plain(name))]
        return [columns[name] for name in found[:1]]

    height, width = (named(f"image {side}", columns) for side in ("height", "width"))
    size = [columns[height[0]], columns[width[0]]] if height and width else []
    for order, patterns in BOX_NAMES:
        fields = [field for pattern in patterns for field in called(pattern)]
        if len(fields) == len(patterns):
            return BoxFields(fields, order, patterns[0] == "x", size)
    return None


def class_aliases(files: Sequence[Sequence[str]]) -> dict[str, str]:
    """One name for the class, where some files call it `label` and the others `class`."""
    found = list({name: None for names in files for name in named("class", names)})
    if not found or any(len(set(found) & set(names)) > 1 for names in files):
        return {}
    return dict.fromkeys(found, found[0])


def is_like_a_class(name: str) -> bool:
    """Whether a field or a file of this name may hold labels."""
    return bool(_LIKE_A_CLASS.search(name))


def is_sketch(name: str) -> bool:
    return bool(_SKETCH.search(name))


def image_views(fields: Sequence[Field], image_column: str | None, where: str) -> dict[str, int]:
    """The photo's field, and then those of its sketches."""
    if image_column:
        names = [field.name for field in fields]
        wanted = [image_column] if image_column in names else image_column.split(",")
        photo, *sketches = (_chosen("image_column", name.strip(), names, where) for name in wanted)
        return {photo: PHOTO} | dict.fromkeys(sketches, SKETCH)
    names = [field.name for field in fields if field.holds_images]
    if len(names) < 2:
        return dict.fromkeys(names, PHOTO)
    sketches = list(filter(is_sketch, names))
    others = [name for name in names if name not in sketches]
    photos = others if len(others) == 1 else named("image", others)
    if len(photos) != 1:
        raise DataError(
            f"{where}: several columns could be the images: {some(photos or names)}. "
            "Choose one with image_column"
        )
    return {photos[0]: PHOTO} | dict.fromkeys(sketches, SKETCH)


def _plain(name: str) -> str:
    """Without the groups that it lies in, as in HDF5's `pets/labels`."""
    return re.sub(r"[-. ]", "_", name.lower().rpartition("/")[2])


def matching(wanted: str, names: Sequence[str]) -> list[str]:
    """The fields that an option may mean: exactly, in another case, or as `mask` in `mask.png`."""
    if wanted in names:
        return [wanted]
    found = [name for name in names if name.lower() == wanted.lower()]
    return found or [name for name in names if f".{wanted}.".lower() in f".{name}.".lower()]


def _chosen(option: str, wanted: str, names: list[str], where: str) -> str:
    found = matching(wanted, names)
    if len(found) != 1:
        raise DataError(
            f"{where} has no column {wanted!r}: {option} takes one of {some(names, 20) or 'none'}"
        )
    return found[0]


def _class_field(
    fields: dict[str, Field], class_column: str | Literal[False] | None, where: str
) -> str | None:
    if class_column is False:
        return None
    if class_column:
        return _chosen("class_column", class_column, list(fields), where)
    names = [name for name, field in fields.items() if not field.holds_images]
    if "x" in map(_plain, names):  # Then `y` is a coordinate.
        names = [name for name in names if _plain(name) != "y"]
    with_names = [name for name in names if fields[name].class_names]
    rivals = named("class", with_names) or named("class", names) or with_names
    # A number and a name for the same classes are no rivals.
    if len(rivals) > 1 and len({_grouping(fields[name]) for name in rivals}) > 1:
        raise DataError(
            f"{where}: several columns could be the class: {some(rivals)}. "
            "Choose one with class_column"
        )
    return min(rivals, key=lambda name: not _plain(name).startswith("cl"), default=None)


def _grouping(field: Field) -> bytes:
    """Equal for fields that sort the rows into the same groups."""
    return numbered(list(map(str, field.read())))[1].tobytes()


def _plain_field(role: str, fields: dict[str, Field], where: str) -> str | None:
    found = named(role, (name for name, field in fields.items() if not field.holds_images))
    if len(found) > 1:
        raise DataError(
            f"{where}: several columns could be the {role}: {some(found)}. Rename all but one"
        )
    if not found:
        return None
    # A `view` may as well be "front" or "side".
    if role == "view" and not {str(v).lower() for v in fields[found[0]].read()} & set(VIEWS):
        return None
    return found[0]


class Labels(NamedTuple):
    """Row `i` has `names[numbers[i]]`. The name of a gap is empty."""

    names: list[str]
    numbers: Ints


def table_of(
    keys: Sequence[str],
    roles: Roles,
    *,
    rows: Ints | None = None,
    views: Ints | None = None,
    splits: Sequence[str] | None = None,
    place: Callable[[int], str] | None = None,
) -> Table:
    """The table of the items `keys`. Raises `DataError` if a role's values do not fit it.

    By default item i is row i. Else `rows` has each item's row, and `views` the view that
    `roles.images` gives its field. `splits` has each row's split where no field says so, and
    `place` names a row in messages.
    """
    count = len(keys) if rows is None else int(rows.max()) + 1
    item_rows = np.arange(count) if rows is None else rows
    values = _Values(roles, count, place or (lambda row: f"{roles.where}, row {row}"))
    split_names, row_splits = values.splits(splits)
    classes, row_labels = values.classes(row_splits)

    item_views = values.views()[item_rows]
    if views is not None:
        item_views = np.maximum(item_views, views)
    # An instance's name counts within its class and split.
    group = row_labels * len(split_names) + row_splits
    _, names_in_group = np.unique(group, return_inverse=True)
    instances = (values.instances() * count + names_in_group)[item_rows]
    return Table(
        keys=tuple(keys),
        classes=tuple(classes),
        split_names=tuple(split_names),
        labels=row_labels[item_rows],
        instances=by_first_item(instances),
        views=item_views.astype(np.uint8),
        splits=row_splits[item_rows],
        records=np.arange(len(keys)),
    )


def by_first_item(groups: Ints) -> Ints:
    """Numbers the groups anew from 0, in the order in which they first appear."""
    _, first_items, groups = np.unique(groups, return_index=True, return_inverse=True)
    return np.unique(first_items[groups], return_inverse=True)[1]


def with_class(roles: Roles, field: Field) -> Roles:
    """For classes that a source knows otherwise than by a name, as from a tuple's second place."""
    columns = {name: other for name, other in roles.columns.items() if name != field.name}
    return replace(roles, fields=roles.fields | {"class": field}, columns=columns)


def refuse_unused_labels(roles: Roles) -> None:
    """For a data set that is about to get no classes."""
    if roles.options.class_column is not None:
        return
    columns = roles.columns
    likely = list(filter(is_like_a_class, columns))
    if likely:
        raise DataError(
            f"{roles.where}: no column is plainly the class, but {some(likely)} may be: "
            f"name one with class_column, {_NO_CLASSES}"
        )
    flags = {name: _flags(field) for name, field in columns.items() if not field.is_costly}
    marks = {name: marked for name, marked in flags.items() if marked is not None}
    if len(marks) > 1 and (np.sum(list(marks.values()), axis=0) == 1).all():
        raise DataError(
            f"{roles.where} has a column for each class (one-hot): {some(marks)}. Add "
            f"one column `class` with each row's class, {_NO_CLASSES}"
        )


@dataclass
class _Values:
    """Reads and checks the fields that have a role. Each result has an entry for each row."""

    roles: Roles
    count: int
    place: Callable[[int], str]

    def splits(self, default: Sequence[str] | None) -> Labels:
        if "split" not in self.roles.fields:
            return sorted_by(numbered(default or [""] * self.count), str)
        names, numbers = self._names("split")
        if "" in names and default is None:
            raise DataError(f"{self._first(numbers == names.index(''))}: the split is missing")
        # `Train` beside `train` is one split.
        folded = [name.lower() for name in names]
        names = [low if folded.count(low) > 1 else n for n, low in zip(names, folded, strict=True)]
        own = [names[number] for number in numbers.tolist()]
        own = [name or other for name, other in zip(own, default or own, strict=True)]
        return sorted_by(numbered(own), str)

    def views(self) -> Ints:
        if "view" not in self.roles.fields:
            return np.zeros(self.count, np.int64)
        names, numbers = self._names("view")
        for number, name in enumerate(names):
            if name.lower() not in VIEWS:
                where = self._first(numbers == number)
                raise DataError(f"{where}: the view must be photo or sketch; got {name!r}")
        return np.array([VIEWS.index(name.lower()) for name in names])[numbers]

    def instances(self) -> Ints:
        """A row without a name for its instance is an instance of its own."""
        own = np.arange(self.count)
        if "instance" not in self.roles.fields:
            return own
        names, numbers = self._names("instance")
        is_blank = np.array([not name for name in names])[numbers]
        return np.where(is_blank, own, self.count + numbers)

    def classes(self, splits: Ints) -> Labels:
        field = self.roles.fields.get("class")
        if not field:
            refuse_unused_labels(self.roles)
            return Labels([ONLY_CLASS], np.zeros(self.count, np.int64))
        names, numbers = self._names("class")
        if not self.roles.options.class_column:
            self._refuse_unlike_classes(field, Labels(names, numbers), splits)

        own_names = _distinct_names(field.class_names or {})
        # Beside 0 and more, -1 marks an item without a label. Beside 1 alone, it is a class.
        is_signed = set(names) - {""} == {"-1", "1"} or "-2" in names
        meanings = {"": UNLABELLED} if is_signed else {"": UNLABELLED, "-1": UNLABELLED}
        meanings |= own_names
        unnamed = [name for name in names if name not in meanings and _is_whole(name)]
        if own_names and unnamed:
            raise DataError(
                f"{self.roles.where}: {field.name!r} has the labels {some(unnamed)}, but the "
                f"class names {some(own_names.values())} are those of {some(own_names)}. "
                "Mend either, or give each item its class's name"
            )
        rank = {name: number for number, name in enumerate(own_names.values())}
        classes, merged = numbered([meanings.get(name, name) for name in names])
        if field.keeps_empty_classes:
            classes = list(dict.fromkeys([*classes, *rank]))
        labels = Labels(classes, merged[numbers])
        return sorted_by(labels, lambda name: (rank.get(name, len(rank)), *numbers_first(name)))

    def _refuse_unlike_classes(self, field: Field, labels: Labels, splits: Ints) -> None:
        """A user who names the column has settled these doubts."""
        names, numbers = labels

        def refusal(where: str, fault: str) -> DataError:
            return DataError(
                f"{where}: {fault}. If that is meant, pass class_column={field.name!r}. "
                f"Else name another column, {_NO_CLASSES}"
            )

        where = self.roles.where
        sentences = sum(len(name.split()) >= _WORDS_OF_A_SENTENCE for name in names)
        if self.count > 2 and 2 * sentences > self.count:
            fault = f"has a different sentence for most rows, such as {names[0]!r:.80}"
            raise refusal(where, f"{field.name!r} {fault}, so each would be a class")
        fractions = [name for name in names if re.fullmatch(r"-?\d+\.\d+(e-?\d+)?", name)]
        if 2 * len(fractions) > len(names):
            fault = f"holds fractions such as {fractions[0]}, which are unlike classes"
            raise refusal(where, f"{field.name!r} {fault}")
        if names == [""]:
            raise refusal(where, f"{field.name!r} is blank in every row")
        # A whole split may lack labels, as test sets do.
        is_blank = np.array([not name for name in names])[numbers]
        is_gap = is_blank & np.isin(splits, splits[~is_blank])
        if is_gap.any():
            fault = "the class is missing, though others in its split have one"
            raise refusal(self._first(is_gap), f"{fault}, so it would be {UNLABELLED!r}")

    def _names(self, role: str) -> Labels:
        """A field's values as names, such as "3" for 3.0."""
        field = self.roles.fields[role]
        values = field.read()
        if len(values) != self.count:
            raise DataError(
                f"{self.roles.where}: {field.name!r} has {len(values):,} values for "
                f"{self.count:,} items"
            )
        values = _single_values(values)
        if values is None:
            advice = f"name another column with class_column, {_NO_CLASSES}"
            raise DataError(
                f"{self.roles.where}: {field.name!r} has several values for an item, and not one "
                f"{role}: {advice if role == 'class' else 'rename it'}"
            )
        distinct, numbers = numbered(values)
        names, merged = numbered(list(map(_name_of, distinct)))
        return Labels(names, merged[numbers])

    def _first(self, is_marked: Any) -> str:
        return self.place(int(np.argmax(is_marked)))


def _single_values(values: Any) -> list[Any] | None:
    """One plain value for each row, which may stand in a list of one or a one-hot row."""
    plain = values.tolist() if hasattr(values, "tolist") else values
    kinds = set(map(type, plain))
    if any(hasattr(kind, "tolist") for kind in kinds):
        plain = [value.tolist() if hasattr(value, "tolist") else value for value in plain]
        kinds = set(map(type, plain))
    if not any(issubclass(kind, list | tuple | set | dict) for kind in kinds):
        return list(plain)
    rows = [row for row in plain if row is not None]
    if not all(isinstance(row, list | tuple) for row in rows) or len(set(map(len, rows))) > 1:
        return None
    if len(rows[0]) == 1:
        return _single_values([row and row[0] for row in plain])
    if all(row.count(1) == 1 and row.count(0) == len(row) - 1 for row in rows):
        return [row and row.index(1) for row in plain]
    return None


def text_of(value: object) -> str:
    """HDF5 gives its texts as bytes."""
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)


def _name_of(value: object) -> str:
    name = "" if value is None else text_of(value)
    if name.lower() in GAPS:
        return ""
    # A data frame writes the whole numbers of a column with gaps as `3.0`.
    return name[:-2] if name.endswith(".0") and _is_whole(name[:-2]) else composed(name)


def _is_whole(name: str) -> bool:
    return name.removeprefix("-").isdecimal()


def _flags(field: Field) -> Any:
    """Which rows have a 1, if the field has only zeros and ones."""
    values = field.read()
    if all(issubclass(kind, str | int | float | np.number) for kind in set(map(type, values))):
        distinct, numbers = numbered(values)
        if all(_name_of(value) in ("0", "1") for value in distinct):
            return np.array([_name_of(value) == "1" for value in distinct])[numbers]
    return None


def _distinct_names(class_names: Mapping[int, str]) -> dict[str, str]:
    """By number. ImageNet has two classes called "crane", so a repeat is numbered."""
    names: dict[str, str] = {}
    taken = set()
    for number in sorted(class_names):
        name = composed(text_of(class_names[number]))
        names[str(number)] = f"{name} ({number})" if name in taken else name
        taken.add(name)
    return names


def numbered(values: Sequence[Any]) -> Labels:
    """The distinct values as they first appear, and each value's number among them."""
    number_of = {value: number for number, value in enumerate(dict.fromkeys(values))}
    numbers = np.fromiter(map(number_of.__getitem__, values), np.int64, len(values))
    return Labels(list(number_of), numbers)


def sorted_by(labels: Labels, order: Callable[[str], Any]) -> Labels:
    names = sorted(labels.names, key=order)
    number_of = {name: number for number, name in enumerate(names)}
    return Labels(names, np.array([number_of[name] for name in labels.names])[labels.numbers])
