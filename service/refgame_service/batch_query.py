"""Reads a batch's parameters once for all steps of an epoch.

FastAPI would inspect each of the query's fields again for every request.
"""

from functools import lru_cache
from typing import Any, get_origin

from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.datastructures import QueryParams

from .schemas import BatchQuery


@lru_cache(maxsize=256)
def read_batch_query(query_string: bytes) -> BatchQuery:
    given = QueryParams(query_string)
    values: dict[str, object] = dict(given)
    for name, field in BatchQuery.model_fields.items():
        if name in given and get_origin(field.annotation) is list:
            values[name] = given.getlist(name)
    try:
        return BatchQuery.model_validate(values)
    except ValidationError as error:
        problems = [{**problem, "loc": ("query", *problem["loc"])} for problem in error.errors()]
        raise RequestValidationError(problems) from None


def batch_parameters() -> list[dict[str, Any]]:
    """As `/openapi.json` lists them."""
    return [
        {
            "name": name,
            "in": "query",
            "required": False,
            "schema": schema,
            "description": schema["description"],
        }
        for name, schema in BatchQuery.model_json_schema()["properties"].items()
    ]
