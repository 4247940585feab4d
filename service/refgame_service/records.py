"""A data set's games as JSON, and the files that those refer to."""

import json
from urllib.parse import quote

from fastapi import HTTPException

from refgame._serving import Dealing, media_type, records_of

from .dataset import Dataset, require_step, schedule_of
from .schemas import STEPS_HEADER, Body, StepQuery
from .settings import token

FILE_BYTES = 1 << 20
"""What a file counts as among the bytes in flight, since its size is known only once it is read."""
# A key, a URL and a few numbers.
_BYTES_PER_IMAGE = 512
_A_YEAR = 365 * 24 * 3600


def file(dataset: Dataset, item: int, digest: str) -> Body:
    """The request only ever chooses a number, so nothing outside the catalog can be reached."""
    data = dataset.data
    if item >= len(dataset.catalog) or not data.file_paths([item])[0].endswith(f"/{digest}"):
        raise HTTPException(404, "no item has this number and this hash")
    contents = data.original(item)
    if len(contents) > dataset.most_response:
        raise HTTPException(422, f"the file has {len(contents):,} bytes: raise --max-response")
    # A cache that several users share would give the file to those without the token.
    audience = "private" if token() else "public"
    headers = {
        "Content-Type": media_type(contents),
        "Cache-Control": f"{audience}, max-age={_A_YEAR}, immutable, no-transform",
        "X-Content-Type-Options": "nosniff",
        "Content-Security-Policy": "default-src 'none'; sandbox",
    }
    return Body([memoryview(contents)], headers)


def games_bytes(dataset: Dataset, query: StepQuery) -> int:
    """About the most that a step's games can take. It blocks if the query has columns."""
    candidates = query.batch_size if query.distractors == "batch" else query.candidates
    # As text, a number takes several times its bytes.
    image = _BYTES_PER_IMAGE + 6 * dataset.columns.most_bytes_per_image(query.columns)
    return query.batch_size * (1 + candidates) * image


def games(dataset: Dataset, query: StepQuery, step: int) -> Body:
    dealing = dataset.dealing(query)
    schedule = schedule_of(query, dealing)
    require_step(schedule, step)
    records = list(records_of(dealing, query.epoch, schedule.steps(step, 1)))
    if not dataset.vectors:
        shown = [[one["sender_index"], *one["candidate_index"]] for one in records]
        urls = _urls(dataset, dealing, sorted({item for items in shown for item in items}))
        for record, (sender, *candidates) in zip(records, shown, strict=True):
            record["sender"] = urls[sender]
            record["candidates"] = [urls[item] for item in candidates]
    # Python writes a missing number as NaN, which is no JSON. Reading it back makes it null.
    plain = json.loads(json.dumps(records), parse_constant=lambda _: None)
    text = json.dumps({"steps": len(schedule), "games": plain}).encode()
    return Body([memoryview(text)], {STEPS_HEADER: str(len(schedule))})


def _urls(dataset: Dataset, dealing: Dealing, items: list[int]) -> dict[int, str]:
    """From the service's root. `items` are numbered as in the part that is played."""
    paths = dataset.data.file_paths(dataset.data.items_of(dealing.table.records[items]))
    route = f"/v1/datasets/{quote(dataset.name, safe='')}"
    return {item: route + path for item, path in zip(items, paths, strict=True)}
