"""The soak's data, and what each of its files may show. It uses nothing of refgame."""

import ctypes
import json
import os
import random
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

SIZE, CLASSES, PER_CLASS = 64, 8, 24
KEYS = [f"class{c}/{n:02}.bmp" for c in range(CLASSES) for n in range(PER_CLASS)]
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def pixels(picture: int) -> NDArray[np.uint8]:
    """The right `[3, SIZE, SIZE]` for a picture's number, as blue, green and red."""
    noise = random.Random(picture).randbytes(3 * SIZE * SIZE)
    return np.frombuffer(noise, np.uint8).reshape(3, SIZE, SIZE)


class Data:
    """Class folders of files that are alike in name, size and mtime, and a log of their changes."""

    def __init__(self, root: Path) -> None:
        self.root, self.log = root, root.with_suffix(".log")
        self._pictures = {key: number for number, key in enumerate(KEYS)}
        self._next_picture = len(KEYS)
        for key, picture in self._pictures.items():
            self._write(key, picture)
        self._note(self._pictures)
        self._note({})

    def replace_file(self, chance: random.Random) -> None:
        key, self._next_picture = chance.choice(KEYS), self._next_picture + 1
        self._note({key: self._next_picture})
        self._write(key, self._next_picture)
        self._note({})

    def swap_folders(self, chance: random.Random) -> None:
        one, other = (f"class{c}" for c in chance.sample(range(CLASSES), 2))
        self._note(
            {
                f"{to}/{n:02}.bmp": self._pictures[f"{source}/{n:02}.bmp"]
                for to, source in ((one, other), (other, one))
                for n in range(PER_CLASS)
            }
        )
        # In one step, so that no file is ever missing and any error is a fault.
        first, second = bytes(self.root / one), bytes(self.root / other)
        assert not ctypes.CDLL(None).renameat2(
            _AT_FDCWD, first, _AT_FDCWD, second, _RENAME_EXCHANGE
        )
        self._note({})

    def _write(self, key: str, picture: int) -> None:
        # Each pixel is a block of 2 x 2, so that halving the size has one exact answer.
        doubled = pixels(picture)[::-1].transpose(1, 2, 0).repeat(2, 0).repeat(2, 1)
        Image.fromarray(doubled).save(new := self.root.with_suffix(".bmp"))
        os.utime(new, (1e9, 1e9))
        (self.root / key).parent.mkdir(parents=True, exist_ok=True)
        new.replace(self.root / key)

    def _note(self, change: dict[str, int]) -> None:
        """A change is logged before it is made. An empty one says that it has been."""
        self._pictures |= change
        with open(self.log, "a") as log:
            log.write(json.dumps(change) + "\n")


class Truth:
    """A catalog may show any picture that a file has held since just before it was opened."""

    def __init__(self, root: Path) -> None:
        self._log = root.with_suffix(".log")
        changes = self._changes()
        self._finished = len(changes) // 2 * 2
        made = (pair for change in changes[: self._finished] for pair in change.items())
        self._allowed = {key: {picture} for key, picture in dict(made).items()}

    def check(self, key: str, image: NDArray[np.uint8]) -> None:
        if not self._allows(key, image):
            for change in self._changes()[self._finished :]:
                for changed, picture in change.items():
                    self._allowed[changed].add(picture)
            assert self._allows(key, image), f"wrong pixels for {key}"

    def _allows(self, key: str, image: NDArray[np.uint8]) -> bool:
        return any(np.array_equal(image, pixels(picture)) for picture in self._allowed[key])

    def _changes(self) -> list[dict[str, int]]:
        return list(map(json.loads, self._log.read_text().split("\n")[:-1]))
