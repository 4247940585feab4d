"""What a loader has done so far."""

from dataclasses import dataclass

COUNTS = ("decoded", "fallbacks", "from_disk", "downloaded", "encoded")


@dataclass(frozen=True)
class Stats:
    """What `loader.stats` gives. The counts of images cover all loaders that share its rows."""

    decoder: str
    kernel: str
    batches: int
    """Batches delivered."""
    wait_seconds: float
    """The time that the trainer spent waiting for those batches."""
    decoded: int
    """Images decoded."""
    fallbacks: int
    """Images that the decoder passed to another."""
    from_disk: int
    """Rows read and checked from the disk cache."""
    downloaded: int
    """Rows fetched from a service."""
    kept_bytes: int
    """The size of the rows that are kept on the loader's device."""
    encoded: int = 0
    """Items whose features were made."""
