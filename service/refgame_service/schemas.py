"""What requests and JSON replies look like."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictInt

_SIZE, _BACKGROUND = r"^[0-9]{1,5}(x[0-9]{1,5})?$", r"^(none|[0-9]{1,3}(-[0-9]{1,3}-[0-9]{1,3})?)$"
Count = Annotated[int, Field(ge=0, lt=2**62)]
Values = Annotated[list[Annotated[float, Field(allow_inf_nan=False)]], Field(max_length=3)]


class _Strict(BaseModel):
    # A misspelt parameter must not quietly give other games.
    model_config = ConfigDict(extra="forbid")


class FormatQuery(_Strict):
    """Picks the first served row format that has all of the given values.

    With the first four all given, those left out stand for their defaults. A packed format loses a
    little, so only `packed=1` picks one.
    """

    size: str | None = Field(None, pattern=_SIZE, description="`128`, or `96x128`")
    resample: Literal["antialias", "linear", "bicubic", "lanczos", "nearest"] | None = Field(
        None, description="As in `Pixels`"
    )
    fit: Literal["stretch", "crop", "pad"] | None = Field(None, description="As in `Pixels`")
    background: str | None = Field(None, pattern=_BACKGROUND, description="`255`, `0-0-9`, `none`")
    resize: str | None = Field(None, pattern=_SIZE, description="As in `Pixels`")
    center: Literal["round", "floor"] | None = Field(None, description="As in `Pixels`")
    packed: Literal["0", "1"] | None = Field(None, description="`1` for a format that is packed")


class GameQuery(_Strict):
    candidates: int = Field(4, ge=2, le=2**20, description="As in `Game`")
    sender: Literal["photo", "sketch"] | None = Field(None, description="As in `Game`")
    receiver: Literal["photo", "sketch"] = Field("photo", description="As in `Game`")
    match: Literal["instance", "class", "other_instance"] = Field(
        "instance", description="As in `Game`"
    )
    distractors: Literal["classes", "other_class", "same_class", "any", "batch"] = Field(
        "classes", description="As in `Game`"
    )
    draw: Literal["epoch", "class", "each_class"] = Field("epoch", description="As in `Game`")
    seed: int = Field(0, ge=0, lt=2**64, description="As in `GameLoader`")
    split: str | None = Field(None, description="One of the data set's own splits")


class BatchQuery(GameQuery, FormatQuery):
    batch_size: int = Field(64, ge=1, le=2**20, description="The games for each rank")
    epoch: Count = Field(0, description="The epoch")
    start: Count = Field(0, description="The epoch's games that were done before step 0")
    rank: Count = Field(0, description="As in `GameLoader`")
    world_size: int = Field(1, ge=1, le=2**20, description="As in `GameLoader`")
    games: int | None = Field(None, ge=1, lt=2**62, description="The games in an epoch")
    drop_last: bool = Field(False, description="As in `GameLoader`")
    dtype: Literal["uint8", "float16", "bfloat16", "float32"] = Field(
        "uint8", description="Of the images"
    )
    color: Literal["rgb", "bgr", "gray"] | None = Field(
        None, description="`bgr` for `opencv:` formats, else `rgb`"
    )
    max_value: float | None = Field(
        None, gt=0, allow_inf_nan=False, description="255 for `opencv:` formats, else 1"
    )
    mean: Values = Field([], description="Give it once, or once for each channel")
    std: Values = Field([], description="Likewise")
    columns: list[str] = Field([], description="Give it once for each column to add")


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


class DatasetInfo(BaseModel):
    name: str
    fingerprint: str = Field(description="Equal on replicas that give the same bytes")
    classes: list[str]
    splits: list[str]
    photos: int
    sketches: int
    row_formats: list[RowFormatInfo] = Field(description="The first is the default")
    features: str | None = Field(None, description="The type and shape of rows that are no images")


class Status(BaseModel):
    status: str


class Problem(BaseModel):
    detail: str
    item: int | None = Field(None, description="The image that cannot be read")
