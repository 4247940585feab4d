"""A request for each documented route, and what a program may rely on in its reply."""

import io
import json
import re

import numpy as np
import xxhash
from PIL import Image

from .scenes import DATA, HERE, ITEMS, SIDE

SERVED = (
    f"toy={DATA}",
    f"captioned={HERE / 'captions.csv'}",
    f"--pixels={SIDE}",
    f"--pixels=opencv:{SIDE}",
    f"--pixels={SIDE},packed=1",
    f"--split=captioned=seen:unseen,classes={HERE / 'unseen.txt'}",
    f"--class-list=captioned=vehicles:{HERE / 'vehicles.txt'}",
)
_TOY = "/v1/datasets/toy"
_CAPTIONED = "/v1/datasets/captioned"
_IMAGES = f"{_TOY}/images?size={SIDE}x{SIDE}&resample=antialias&fit=stretch&background=255-255-255"
_ALL_ITEMS = json.dumps({"items": list(range(ITEMS))})
REQUESTS = {
    "healthz": ("/healthz", None),
    "readyz": ("/readyz", None),
    "datasets": ("/v1/datasets", None),
    "dataset": (_TOY, None),
    "dataset_with_splits": (_CAPTIONED, None),
    "catalog": (f"{_TOY}/catalog", None),
    "batch": (f"{_TOY}/batches/1?batch_size=2&candidates=3&seed=5&epoch=1", None),
    "pool": (
        f"{_TOY}/batches/0?batch_size=2&distractors=batch&resample=linear&dtype=float32",
        None,
    ),
    "channels_last": (f"{_TOY}/batches/0?batch_size=2&channels_last=true&packed=1", None),
    "split": (
        f"{_CAPTIONED}/batches/0?batch_size=2&candidates=2&split=seen&class_list=vehicles"
        "&columns=caption",
        None,
    ),
    "column_names": (f"{_CAPTIONED}/columns", None),
    "column": (f"{_CAPTIONED}/columns?column=caption&start=0", None),
    "images": (_IMAGES, _ALL_ITEMS),
    "packed_images": (f"{_IMAGES}&packed=1", _ALL_ITEMS),
    "preview": (f"{_TOY}/preview.png?candidates=2", None),
    "unknown": ("/v1/datasets/other", None),
    "invalid": (f"{_TOY}/batches/0?batch_size=0", None),
    "page": ("/", None),
    "openapi": ("/openapi.json", None),
    "metrics": ("/metrics", None),
}


def meaning(name, status, headers, body):
    """A reply as JSON, without its wording and its layout."""
    described = {"status": status, "type": headers.get_content_type()}
    for header in ("Refgame-Fingerprint", "Refgame-Steps"):
        if header in headers:
            described[header] = headers[header]
    for header in ("ETag", "Refgame-Checksum"):
        if header in headers:
            described[f"{header} is the body's hash"] = _digest(body) in headers[header]

    if status != 200:
        content = {"detail": type(json.loads(body)["detail"]).__name__}
    elif name == "openapi":
        content = _operations_in(body)
    elif name == "metrics":
        content = _metrics_in(body)
    elif name == "preview":
        content = _sheet_in(body)
    elif name == "page":
        shown = re.findall(r"v1/datasets/toy/preview\.png|Catalog\.connect", body.decode())
        content = dict.fromkeys(shown)
    elif described["type"] == "application/json":
        content = json.loads(body)
    else:
        content = _tensors_in(body)
    return described | {"content": content}


def _digest(data):
    return xxhash.xxh3_64_hexdigest(data)


def _tensors_in(body):
    header_end = 8 + int.from_bytes(body[:8], "little")
    header = json.loads(body[8:header_end])
    data = body[header_end:]
    metadata = header.pop("__metadata__")
    if "formats" in metadata:
        metadata["formats"] = json.loads(metadata["formats"])
    for entry in header.values():
        entry["hash"] = _digest(data[slice(*entry.pop("data_offsets"))])
    return {"metadata": metadata, "tensors": header}


def _operations_in(body):
    """Each route's statuses and parameters, without the wording."""

    def described(parameter):
        schema = parameter["schema"]
        choices = [c for option in schema.get("anyOf", [schema]) for c in option.get("enum", ())]
        facts = {"required": parameter["required"], "default": schema.get("default")}
        return facts | {"choices": dict.fromkeys(choices)}

    return {
        f"{method} {path}": {
            "statuses": dict.fromkeys(operation["responses"]),
            "parameters": {p["name"]: described(p) for p in operation.get("parameters", ())},
        }
        for path, methods in json.loads(body)["paths"].items()
        for method, operation in methods.items()
    }


def _metrics_in(body):
    text = body.decode()
    kinds = dict(re.findall(r"^# TYPE (refgame_\w+) (\w+)", text, re.MULTILINE))
    samples = re.findall(r"^(refgame_\w+)\{(.*)\} ", text, re.MULTILINE)
    labels = {name: dict.fromkeys(re.findall(r'(\w+)="', text)) for name, text in samples}
    return {"kinds": kinds, "labels": labels}


def _sheet_in(body):
    """Without its grey pixels, since captions are in whichever font Pillow has."""
    pixels = np.array(Image.open(io.BytesIO(body)).convert("RGB"))
    pixels[np.ptp(pixels, axis=2) == 0] = 0
    return {"shape": list(pixels.shape), "hash": _digest(pixels.tobytes())}
