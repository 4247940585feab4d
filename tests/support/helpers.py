"""Small data sets, and references that share no code with the library."""

import os
import resource
import socket
import subprocess
import sys
import textwrap
import zlib
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image

from refgame._table.build import Place, build_table
from support.forked import Forked


def picture(name, size=(40, 48)):
    """A colourful `(height, width)` picture that depends on the name."""
    chance = np.random.default_rng(zlib.crc32(os.fsencode(name)))
    coarse = chance.integers(0, 256, (5, 5, 3), np.uint8)
    return Image.fromarray(coarse).resize(size[::-1], Image.Resampling.BICUBIC)


def write_images(root, keys, size=(40, 48)):
    for key in keys:
        (root / key).parent.mkdir(parents=True, exist_ok=True)
        picture(key, size).save(root / key)
    return root


def write_paired(root, classes, per_class):
    stems = [f"class{c}/n_{i}" for c in range(classes) for i in range(per_class)]
    return write_images(root, [f"{stem}_{end}.jpg" for stem in stems for end in ("img", "ske")])


def make_table(sketches):
    """`sketches[c][i]` is the number of sketches of class c's photo i."""
    return build_table(
        (f"{c}/{i}-{n}", Place(f"{c:04}", str(i), int(n > 0)))
        for c, photos in enumerate(sketches)
        for i, count in enumerate(photos)
        for n in range(count + 1)
    )


def opencv_image(path, size):
    resized = cv2.resize(cv2.imread(str(path)), (size, size))
    return torch.from_numpy(resized).permute(2, 0, 1).float()


def as_tensor(image):
    return torch.from_numpy(np.array(image.convert("RGB"))).permute(2, 0, 1)


def assert_opencv_pixels(batch, root, catalog):
    size = batch.sender.shape[-1]
    for images, name in ((batch.sender, "sender_index"), (batch.candidates, "candidate_index")):
        items = batch.info[name].flatten().tolist()
        expected = torch.stack([opencv_image(root / catalog.keys[item], size) for item in items])
        assert torch.equal(images.flatten(0, -4).cpu(), expected)


def assert_same_batches(left, right):
    for one, other in zip(left, right, strict=True):
        assert one.info.keys() == other.info.keys()
        for name in ("sender", "target", "candidates"):
            assert torch.equal(getattr(one, name).cpu(), getattr(other, name).cpu()), name
        for name in one.info:
            assert torch.equal(one.info[name].cpu(), other.info[name].cpu()), name


def start_python(code, *arguments, **environment):
    return start([sys.executable, "-c", textwrap.dedent(code), *arguments], environment)


def fork_python(code, *arguments, **environment):
    """Like `start_python`, but seconds sooner, as torch and refgame are already imported."""
    return Forked(textwrap.dedent(code), arguments, _variables(environment))


def _variables(environment):
    paths = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.getenv("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": paths, **environment}


def start(command, environment):
    return subprocess.Popen(
        list(map(str, command)),
        env=_variables(environment),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, timeout=180):
    try:
        return process.communicate(timeout=timeout)
    finally:
        process.kill()


def run_python(code, *arguments, **environment):
    process = start_python(code, *arguments, **environment)
    output, errors = finish(process)
    assert process.returncode == 0, errors
    return output


@contextmanager
def limited(kind, most):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (most, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


def memory_to_spare(megabytes):
    """Allocations fail once the process has grown by this much."""
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    return limited(resource.RLIMIT_AS, used + megabytes * 2**20)


def assert_uniform(values, kinds):
    """A chi-squared test that a fair sample fails less than once in a thousand times."""
    counts = np.unique(values, return_counts=True)[1]
    assert len(counts) == kinds
    expected, freedom = counts.sum() / kinds, kinds - 1
    assert ((counts - expected) ** 2 / expected).sum() < freedom + 5 * (2 * freedom) ** 0.5 + 5


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def start_torchrun(ranks, *command):
    """Only the launcher is a fork. Each rank is a fresh interpreter."""
    loopback = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return fork_python(
        "from torch.distributed.run import main; main()",
        *[f"--nproc-per-node={ranks}", *loopback, *command],
        GLOO_SOCKET_IFNAME=socket.if_indextoname(1),
    )
