"""The interface of all sources, and the usual kind: one of encoded images."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray
from PIL import Image

from .._arrays import Flags, Ints
from .._errors import DataError, ImageError, OptionError
from .._images.choose import DecoderName, make_decoder, require_decoder
from .._images.failures import Unreadable
from .._images.header import probe
from .._images.row_format import RowFormat
from .._images.whole import whole_picture
from .._kernels.located import RowType
from .._pixels import Pixels
from .._rows.disk_cache.folder import CacheFolder
from .._rows.producers.decoding import Decoding, DecodingProducer
from .._rows.producers.producer import Making, Producer
from .._rows.tiers.tier import Tier
from .._runtime.faults import passing_faults
from .._runtime.forks import LIBRARIES
from .._runtime.stamps import Version, Versions
from .._table.columns import ColumnReaders
from .._table.table import Table
from .account import Account

_READS_OF_A_THREAD = 8


class Source(ABC):
    """A data set where it is kept. Record i is item i of its whole `table`.

    A source needs a table and a producer, and has a default for all else. Several threads may call
    it at once. For image files, `ImageSource` has the producer.

    Example:
        class Squares(Source):
            layout = "squares"
            making = "copied"
            vectors = RowType((), torch.int64)
            table = array_table(100)

            def producer(self, wanted, decoding):
                return CopyingProducer(np.square, self.vectors)
    """

    table: Table
    layout: str
    making: Making
    location: str = ""
    """Names the data set in the disk cache. Without one, nothing of it is cached."""
    vectors: RowType | None = None
    """The type of its rows, if they are no images, and so keep their values."""
    keys_are_positions = False
    """Whether its keys only count its records, so that other data would have the same ones."""
    has_regions = False
    """Whether its items are boxes in larger images, which its column `scene` names."""
    scenes: "Scenes | None" = None
    """Those larger images, unless they lie with a service."""
    account: Account | None = None
    """What the source has left out or doubts."""

    @abstractmethod
    def producer(self, wanted: RowFormat, decoding: Decoding) -> Producer:
        """What makes its rows. The format is a packed one only where `has_packed` says so."""

    def original(self, record: int) -> bytes:
        """The record as an image file, at its own size."""
        raise OptionError(f"the layout {self.layout!r} has no image files")

    def pictures(self, records: Sequence[int]) -> list[Image.Image]:
        """The originals, upright and in RGB."""
        pictures = []
        for record in records:
            data = self.original(record)
            try:
                with passing_faults(f"decode {self.describe(record)}"), LIBRARIES.entry():
                    pictures.append(whole_picture(data))
            except Unreadable as reason:
                raise self.unreadable(record, reason) from None
        return pictures

    def sizes_of(self, records: Ints) -> list[tuple[int, int]]:
        """The `(height, width)` of each upright original."""
        sizes = []
        for record in records.tolist():
            try:
                sizes.append(probe(self.original(record)).upright_size)
            except Unreadable as reason:
                raise self.unreadable(record, reason) from None
        return sizes

    def url_of(self, record: int) -> str | None:
        """Where others can fetch the `original`, if anywhere."""
        return None

    def unreadable(self, record: int, reason: object) -> ImageError:
        return ImageError(f"cannot read the image {self.describe(record)}: {reason}", record)

    def version(self, record: int) -> Version | None:
        """Changes whenever the record may have. Without one, the record is not cached."""
        return None

    def versions(self, records: Ints) -> Versions:
        """The same for many records. A source may have a quicker way than one by one."""
        return Versions.of([self.version(record) for record in records.tolist()])

    def digests_of(self, records: Ints) -> list[int]:
        """A hash of each sorted record's contents. Files of fixed games rely on its formula."""
        raise DataError(f"the contents of the layout {self.layout!r} cannot be compared")

    def columns(self) -> ColumnReaders:
        """For each column's name, a function that reads its values for all records.

        Each is called at most once, when a user first asks. `as_column` makes a column of a list.
        """
        return {}

    def describe(self, record: int) -> str:
        """Names the record in messages."""
        return self.table.keys[record]

    def require(self, pixels: Pixels, decoder: DecoderName) -> None:
        """Raises if it cannot give these. It starts no device."""
        if self.vectors and pixels != Pixels():
            raise OptionError("rows that are no uint8 images keep their values: leave out pixels")
        if pixels.show == "scene" and not self.has_regions:
            raise OptionError("show='scene' needs a catalog of regions: leave it out")

    def require_present(self) -> None:
        """Raises `ResourceError` if the whole data set has gone, as with a lost mount."""
        return

    def has_packed(self, wanted: RowFormat) -> bool:
        """Whether it has these rows packed already. Otherwise, its exact ones are packed."""
        return False

    def in_place(self) -> Tier | None:
        """A tier with all of its rows, if they already lie in RAM as a kernel reads them."""
        return None

    def filling_threads(self, cores: int) -> int:
        """The threads that should call its producers: more than the cores if they mostly wait."""
        return cores

    def orphans(self, table: Table) -> Flags:
        """The sketches in a part of its table that should have a photo, and have none."""
        return np.zeros(len(table), bool)

    def require_files(self, table: Table) -> None:
        """Raises if a part of its table has files that are listed, but are not there."""
        return

    def require_photos(self, table: Table) -> None:
        """Raises if there are `orphans`, and says how to mend that."""
        return

    def pinned(self, records: Ints, cache: CacheFolder | None, threads: int) -> "Pinned":
        """For serving these records. It reads them all, unless the cache knows them."""
        raise OptionError(f"only files can be served; got the layout {self.layout!r}")


class ImageSource(Source):
    """A source whose records are image files, or anything else that a decoder reads.

    Example:
        class Uploads(ImageSource):
            layout = "uploads"

            def __init__(self, files: list[bytes], labels: list[str]):
                self.table = array_table(len(files), labels)
                self._files = files

            def read(self, record):
                return self._files[record]
    """

    making: Literal["decoded"] = "decoded"
    reads_at_once = 1
    """Above 1 where reading is mostly waiting: how many reads are worth having under way."""

    @abstractmethod
    def read(self, record: int) -> bytes:
        """The encoded image. Raises `OSError`."""

    def original(self, record: int) -> bytes:
        try:
            with passing_faults(f"read the image {self.describe(record)}"):
                return self.read(record)
        except OSError as error:
            self.require_present()  # If the whole data set has gone, the image is not to blame.
            raise self.unreadable(record, error.strerror or error) from error

    def digests_of(self, records: Ints) -> list[int]:
        return [xxhash.xxh3_64_intdigest(self.original(record)) for record in records.tolist()]

    def producer(self, wanted: RowFormat, decoding: Decoding) -> Producer:
        decoder = make_decoder(decoding.decoder, wanted, decoding.device, decoding.threads)
        return DecodingProducer(self, decoder, decoding.lands_on)

    def require(self, pixels: Pixels, decoder: DecoderName) -> None:
        super().require(pixels, decoder)
        require_decoder(decoder)

    def filling_threads(self, cores: int) -> int:
        return max(cores, self.reads_at_once // _READS_OF_A_THREAD)


class Scenes(NamedTuple):
    """The whole images that a source's regions are cut from."""

    source: Source
    records: Ints
    """For each region, its scene's record in that source."""


class Pinned(NamedTuple):
    """A data set whose contents have been read once, so that replicas can be compared."""

    source: Source
    """It fails to read what has changed since."""
    root: str
    """Its folder, which messages to clients leave out."""
    digests: NDArray[np.uint64]
