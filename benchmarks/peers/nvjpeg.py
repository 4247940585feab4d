"""torchvision's batched JPEG decoder: nvJPEG on a GPU, and libjpeg on the CPU."""

import torch
from torch.nn.functional import interpolate

_CHUNK = 256


def decode_and_resize(paths: list[str], size: int, device: torch.device) -> torch.Tensor:
    from torchvision.io import ImageReadMode, decode_jpeg, read_file

    rows = []
    for start in range(0, len(paths), _CHUNK):
        files = [read_file(path) for path in paths[start : start + _CHUNK]]
        if device.type == "cuda":
            # It decodes on a stream of its own, into memory that ours may still be using.
            torch.cuda.synchronize(device)
        images = decode_jpeg(files, ImageReadMode.RGB, device)
        same_size = len({image.shape for image in images}) == 1
        for group in [torch.stack(images)] if same_size else [image[None] for image in images]:
            resized = interpolate(group.float(), (size, size), mode="bilinear", antialias=True)
            rows.append(resized.round().byte())
    return torch.cat(rows)
