"""The routes under `/v1`."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, HTTPException, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from refgame._serving import row_format, some, wire

from . import records
from .batch_query import batch_parameters, read_batch_query
from .dataset import INFO_BYTES, PREVIEW_GAMES, Dataset
from .replies import SAFETENSORS, BatchReply, Builder, LargeReply
from .schemas import (
    STEPS_HEADER,
    Body,
    ColumnQuery,
    DatasetInfo,
    FormatQuery,
    GameQuery,
    Items,
    Problem,
    StepQuery,
)

_PROBLEMS = {
    400: "The body cannot be parsed.",
    401: "The token is missing or wrong.",
    404: "There is no such data set or file.",
    413: "The request's body is too large.",
    422: "A parameter is invalid, the row format is not served, or the reply would be too large.",
    424: "An image or a column cannot be read.",
    503: "The replica is too busy, or the data is gone. Try again after `Retry-After`.",
}
_StandIn = Annotated[
    int | None,
    Header(
        alias=wire.STAND_IN_HEADER,
        ge=1,
        le=2**20,
        description="The number of replicas, if these items belong to another. They then take no "
        "memory that this one's own share needs.",
    ),
]


_Step = Annotated[int, Path(ge=0, description="The step of the epoch")]
_STEPS = {STEPS_HEADER: "The number of steps in the epoch"}


def _documented(description: str, media_type: str, more: Mapping[str, str] = {}) -> dict[str, Any]:
    """A route's options, which describe its large reply in `/openapi.json`."""
    meanings = {
        "ETag": "XXH3-64 of the body, in hex",
        wire.CHECKSUM_HEADER: "The ETag again",
        wire.FINGERPRINT_HEADER: "The data set's",
        **more,
    }
    headers = {
        name: {"description": text, "schema": {"type": "string"}} for name, text in meanings.items()
    }
    content = {media_type: {"schema": {"type": "string", "format": "binary"}}}
    responses = {
        200: {"description": description, "content": content, "headers": headers},
        304: {"description": "`If-None-Match` has this reply's ETag."},
    }
    return {"response_class": Response, "responses": responses}


def make_router(datasets: Mapping[str, Dataset], builder: Builder) -> APIRouter:
    problems: dict[int | str, dict[str, Any]] = {
        code: {"description": text, "model": Problem} for code, text in _PROBLEMS.items()
    }
    router = APIRouter(prefix="/v1/datasets", responses=problems)

    async def find(
        name: Annotated[str, Path(description="A data set's name", examples=list(datasets))],
    ) -> Dataset:
        if name not in datasets:
            raise HTTPException(404, f"no data set has this name, only {some(datasets, 20)}")
        return datasets[name]

    Named = Annotated[Dataset, Depends(find)]

    @router.get("")
    async def list_datasets() -> list[DatasetInfo]:
        """What is served."""
        return [dataset.info for dataset in datasets.values()]

    @router.get("/{name}")
    async def describe(dataset: Named, response: Response) -> DatasetInfo:
        """A data set's classes, counts, splits, class lists, row formats and fingerprint."""
        response.headers[wire.FINGERPRINT_HEADER] = dataset.fingerprint
        return dataset.info

    @router.get("/{name}/catalog", **_documented("Safetensors: the table's columns", SAFETENSORS))
    async def catalog(dataset: Named) -> Response:
        """The item table. Names are UTF-8, each followed by a zero byte.

        A list with a name that cannot be written so is JSON instead, under `exact_<list>`.
        """
        # All clients share this body, so it takes no room of its own.
        return LargeReply(builder, dataset, 0, lambda: Body(dataset.table))

    @router.get("/{name}/columns", **_documented("Safetensors: `names` or `values`", SAFETENSORS))
    def columns(dataset: Named, query: Annotated[ColumnQuery, Query()]) -> Response:
        """The columns' `names`, or one column's `values` for as many items as suit one reply.

        Texts are the bytes of a JSON list, and the metadata's `texts` names such tensors.
        """
        if query.column is None:
            size, build = dataset.columns.names()
        else:
            size, build = dataset.columns.page(query.column, query.start)
        return LargeReply(builder, dataset, size, build)

    @router.get(
        "/{name}/batches/{step}",
        **_documented(
            "Safetensors: `sender`, `target`, `candidates` and `info`", SAFETENSORS, _STEPS
        ),
        openapi_extra={"parameters": batch_parameters()},
    )
    async def batch(dataset: Named, step: _Step, request: Request) -> Response:
        """A whole batch, as a `GameLoader` with these options gives it."""
        query = read_batch_query(request.scope["query_string"])
        if query.columns:  # Their sizes may have to be read from files.
            size = await run_in_threadpool(dataset.batch_bytes, query)
        else:
            size = dataset.batch_bytes(query)
        epoch = (dataset.name, query)
        return BatchReply(builder, dataset, size, partial(dataset.batch, query), epoch, step)

    @router.get(
        "/{name}/games/{step}",
        **_documented(
            "`steps`, and a record for each of the step's `games`", "application/json", _STEPS
        ),
    )
    def games(dataset: Named, step: _Step, query: Annotated[StepQuery, Query()]) -> Response:
        """A batch's games as a `GameDataset` gives them, with a file's path for each image."""
        size = records.games_bytes(dataset, query)
        build = partial(records.games, dataset, query, step)
        return LargeReply(builder, dataset, size, build, "application/json")

    @router.get("/{name}/files/{item}/{digest}", **_documented("An image's file", "image/*"))
    async def file(
        dataset: Named,
        item: Annotated[int, Path(ge=0, description="The item's number in the catalog")],
        digest: Annotated[str, Path(description="The hash of its contents, in hex")],
    ) -> Response:
        """An item as it is stored. Images of an array come as PNG."""
        size = min(records.FILE_BYTES, dataset.most_response)
        return LargeReply(builder, dataset, size, partial(records.file, dataset, item, digest))

    @router.post("/{name}/images", **_documented("Safetensors: `items` and `images`", SAFETENSORS))
    async def images(
        dataset: Named,
        body: Items,
        query: Annotated[FormatQuery, Query()],
        replicas: _StandIn = None,
    ) -> Response:
        """The decoded rows of these items, as uint8 `[N,3,H,W]` in RGB order, or their features.

        With `packed=1`, they stay packed, as uint8 `[N,bytes]`.
        """
        size = len(body.items) * (dataset.row_bytes(query) + INFO_BYTES)
        build = partial(dataset.images, query, body.items, replicas)
        return LargeReply(builder, dataset, size, build)

    @router.post("/{name}/digests", **_documented("Safetensors: `digests`", SAFETENSORS))
    async def digests(dataset: Named, body: Items) -> Response:
        """A hash of each item's contents, as int64, by which fixed games know their data."""
        size = len(body.items) * INFO_BYTES
        return LargeReply(builder, dataset, size, partial(dataset.digests, body.items))

    @router.get("/{name}/preview.png", **_documented("A contact sheet", "image/png"))
    async def preview(dataset: Named, query: Annotated[GameQuery, Query()]) -> Response:
        """Some games, with each target framed."""
        # The batch, the sheet and the file are in memory at once.
        images = PREVIEW_GAMES * (1 + max(query.candidates, PREVIEW_GAMES))
        size = 4 * images * row_format(dataset.default_pixels).nbytes
        return LargeReply(builder, dataset, size, lambda: dataset.preview(query), "image/png")

    return router
