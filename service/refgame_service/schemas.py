"""What requests and replies look like."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictInt

from refgame import Catalog

STEPS_HEADER = "Refgame-Steps"
"""An epoch's steps. A batch's metadata has them too, but safetensors reads that only from files."""


class Body(NamedTuple):
    """A large reply's bytes, in pieces that are sent without being copied."""

    pieces: list[memoryview]
    headers: Mapping[str, str] = {}


def _split_at_commas(given: list[object]) -> list[str]:
    """`a,b` stands for the parameter given twice."""
    return [value for text in given for value in str(text).split(",")]


def valid_text(text: str) -> str:
    """With `?` for what is not Unicode. A file's name may hold such bytes, and JSON may not."""
    return text.encode(errors="replace").decode()


def valid_texts(names: list[str]) -> list[str]:
    return [valid_text(name) for name in names]


def without_folder(error: Exception, root: str) -> str:
    """An error's text for a client, which is not to learn where the server keeps its data."""
    return valid_text(str(error).replace(root + os.sep, ""))


_SIZE = r"^[0-9]{1,5}(x[0-9]{1,5})?$"
_BACKGROUND = r"^(none|[0-9]{1,3}(-[0-9]{1,3}-[0-9]{1,3})?)$"
_COMMAS = BeforeValidator(_split_at_commas)
Count = Annotated[int, Field(ge=0, lt=2**62)]
Values = Annotated[list[Annotated[float, Field(allow_inf_nan=False)]], Field(max_length=3), _COMMAS]


class _Strict(BaseModel):
    # A misspelt parameter must not quietly give other games.
    model_config = ConfigDict(extra="forbid")


class FormatQuery(_Strict):
    """Picks the first served row format that has all of the given values.

    With the first four all given, those left out stand for their defaults. A packed format loses a
    little, so only `packed=1` picks one.
    """

    size: str | None = Field(
        None, pattern=_SIZE, description="Picks a served row format by its size: `128`, or `96x128`"
    )
    resample: Literal["antialias", "linear", "bicubic", "lanczos", "nearest"] | None = Field(
        None, description="Picks one by its filter"
    )
    fit: Literal["stretch", "crop", "pad"] | None = Field(
        None, description="Picks one by what it does with another aspect ratio"
    )
    background: str | None = Field(
        None, pattern=_BACKGROUND, description="Picks one by its background: `255`, `0-0-9`, `none`"
    )
    resize: str | None = Field(
        None, pattern=_SIZE, description="Picks one by the size that it crops from"
    )
    center: Literal["round", "floor"] | None = Field(
        None, description="Picks one by how it rounds a crop's centre"
    )
    show: Literal["item", "scene"] | None = Field(
        None, description="`scene` picks one that gives each region's whole image"
    )
    packed: Literal["0", "1"] | None = Field(
        None, description="`1` picks one that is packed, with a small loss"
    )


class Rules(_Strict):
    """The options of `Game`."""

    candidates: int = Field(4, ge=2, le=2**20, description="The images that the receiver sees")
    sender: Literal["photo", "sketch"] | None = Field(
        None, description="What the sender sees. By default, sketches if there are any."
    )
    receiver: Literal["photo", "sketch"] = Field("photo", description="What the candidates are")
    match: Literal["instance", "class", "other_instance"] = Field(
        "instance", description="What the target shares with the sender's image"
    )
    distractors: Literal["classes", "other_class", "same_class", "any", "batch"] = Field(
        "classes",
        description="Where the other candidates come from: each from a class of its own, from any "
        "but the target's, from the target's, from anywhere, or from the batch's other targets",
    )
    draw: Literal["epoch", "class", "each_class"] | None = Field(
        None,
        description="How senders are drawn: each once in an epoch, from a random class, or from "
        "each class in turn. By default as `epoch`, but no class holds more than 1/K of the "
        "targets.",
    )
    shuffle: bool = Field(
        True,
        description="With `distractors=batch`, `false` keeps each target at its sender's place",
    )
    within: list[str] = Field(
        [], description="Columns in which all of a game's candidates have the target's values"
    )
    at_least: int | None = Field(
        None,
        ge=2,
        description="Lets a game have as few candidates as this where its group is small. `shown` "
        "marks the real ones, and the rest are zeros.",
    )


class GameQuery(Rules):
    seed: int = Field(0, ge=0, lt=2**64, description="Fixes the games")
    split: str | None = Field(
        None, description="One of the data set's `splits`. Required if it has several."
    )
    class_list: Annotated[list[str], _COMMAS] = Field(
        [], description="Keeps only the classes in these of the data set's `class_lists`"
    )


class StepQuery(GameQuery):
    batch_size: int = Field(64, ge=1, le=2**20, description="The games for each rank")
    epoch: Count = Field(0, description="Each epoch has other games")
    start: Count = Field(0, description="The epoch's games that were done before step 0")
    rank: Count = Field(0, description="Which of the `world_size` trainers is asking")
    world_size: int = Field(1, ge=1, le=2**20, description="The trainers that share each epoch")
    games: int | None = Field(
        None, ge=1, lt=2**62, description="The games in an epoch. By default, one for each sender."
    )
    drop_last: bool = Field(False, description="Leaves out an epoch's last batch if it is short")
    columns: list[str] = Field([], description="The data set's columns to add for each image")


class BatchQuery(FormatQuery, StepQuery):
    dtype: Literal["uint8", "float16", "bfloat16", "float32"] = Field(
        "uint8", description="The images' number type"
    )
    channels_last: bool = Field(False, description="Gives images as `[H,W,C]`, not as `[C,H,W]`")
    color: Literal["rgb", "bgr", "gray"] | None = Field(
        None, description="By default, `bgr` for `opencv:` formats, else `rgb`"
    )
    max_value: float | None = Field(
        None,
        gt=0,
        allow_inf_nan=False,
        description="What white becomes in floats. By default, 255 for `opencv:` formats, else 1.",
    )
    mean: Values = Field(
        [], description="Subtracted from floats: one value, or one for each channel as in `a,b,c`"
    )
    std: Values = Field(
        [], description="Divides floats after `mean`, and is written in the same way"
    )

    def __hash__(self) -> int:
        """A query names an epoch's batches, so it keys what is kept for their next step."""
        return hash(repr(list(vars(self).values())))


class ColumnQuery(_Strict):
    column: str | None = Field(None, description="Without it, the reply lists the columns")
    start: Count = Field(0, description="The first item")


class Items(_Strict):
    items: list[Annotated[StrictInt, Field(ge=0, lt=2**62)]] = Field(
        min_length=1, description="Item numbers, as in the catalog"
    )


class RowFormatInfo(BaseModel):
    """Further options, such as `resize` and `packed`, stand only where they are set."""

    model_config = ConfigDict(extra="allow")

    size: str
    resample: str
    fit: str
    background: str
    decoder: str


class SplitInfo(BaseModel):
    classes: list[str] = Field(description="The class numbers in its batches index this list")
    photos: int
    sketches: int

    @classmethod
    def of(cls, part: Catalog) -> Self:
        return cls(
            classes=valid_texts(part.classes),
            photos=len(part.items("photo")),
            sketches=len(part.items("sketch")),
        )


class HoldOutInfo(BaseModel):
    """Two splits that the operator has named: `rest, held = catalog.split(**options)`."""

    rest: str
    held: str
    of: str | None = Field(description="The split that was divided, if not the whole data set")
    options: dict[str, Any]


class DatasetInfo(BaseModel):
    name: str
    fingerprint: str = Field(description="Equal on replicas that give the same bytes")
    classes: list[str]
    splits: list[str] = Field(description="The data set's own, and then the operator's")
    split_contents: dict[str, SplitInfo]
    hold_outs: list[HoldOutInfo]
    class_lists: dict[str, list[str]]
    photos: int
    sketches: int
    row_formats: list[RowFormatInfo] = Field(description="The first is the default")
    features: str | None = Field(None, description="The type and shape of rows that are no images")


class Status(BaseModel):
    status: str


class Problem(BaseModel):
    detail: str
    item: int | None = Field(None, description="The image that cannot be read")
