"""The parts of a data set that a request can choose: splits, narrowed by class lists."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache

from refgame import Catalog, DataError, OptionError
from refgame._serving import classes_in_file, of_classes, some

from .schemas import HoldOutInfo, SplitInfo
from .settings import ClassListFlag, Settings, SplitFlag


class Parts:
    """A data set's own splits, and the splits and class lists that the operator has named."""

    def __init__(self, dataset: str, whole: Catalog, settings: Settings) -> None:
        self._whole = whole
        self.splits = whole.splits
        self._has_own_splits = len(self.splits) > 1
        self.hold_outs: list[HoldOutInfo] = []
        self.class_lists: dict[str, list[str]] = {}
        # Dealers are cached by the catalog that they deal from, so a part must stay one object.
        self._narrowed = lru_cache(maxsize=16)(self._narrow)
        for text in settings.split:
            split = SplitFlag.parse(text)
            if split.dataset == dataset:
                with _blaming(f"--split {text}"):
                    self._hold_out(split)
        for text in settings.class_list:
            listed = ClassListFlag.parse(text)
            if listed.dataset == dataset:
                with _blaming(f"--class-list {text}"):
                    self._list_classes(listed)

    @property
    def operators_splits(self) -> dict[str, Catalog]:
        names = (name for made in self.hold_outs for name in (made.rest, made.held))
        return {name: self.splits[name] for name in names}

    def chosen(self, split: str | None, class_lists: Sequence[str] = ()) -> Catalog:
        # Without a split, the games would mix training and test images.
        may_be_whole = split is None and len(self.splits) <= 1
        if split not in self.splits and not may_be_whole:
            raise OptionError(f"split must be one of the data set's: {_listed(self.splits)}")
        if set(class_lists) - self.class_lists.keys():
            raise OptionError(
                f"class_list must be one of the data set's: {_listed(self.class_lists)}"
            )
        return self._narrowed(split, frozenset(class_lists))

    def _hold_out(self, flag: SplitFlag) -> None:
        if flag.rest == flag.held or self.splits.keys() & {flag.rest, flag.held}:
            raise OptionError(f"both parts need new names. Splits so far: {_listed(self.splits)}")
        if flag.of not in self.splits and (flag.of or self._has_own_splits):
            raise OptionError(f"of= must name the split to divide: {_listed(self.splits)}")
        divided = self.splits[flag.of] if flag.of else self._whole
        options = dict(flag.options)
        if isinstance(options.get("classes"), str):
            options["classes"] = classes_in_file(options["classes"], divided)
        self.splits[flag.rest], self.splits[flag.held] = divided.split(**options)
        if isinstance(options.get("classes"), list):  # Clients do not have the operator's file.
            options["classes"] = SplitInfo.of(self.splits[flag.held]).classes
        self.hold_outs.append(
            HoldOutInfo(rest=flag.rest, held=flag.held, of=flag.of, options=options)
        )

    def _list_classes(self, flag: ClassListFlag) -> None:
        if flag.name in self.class_lists:
            raise OptionError(f"two class lists are called {flag.name!r}")
        names = set(classes_in_file(flag.file, self._whole))
        self.class_lists[flag.name] = [name for name in self._whole.classes if name in names]

    def _narrow(self, split: str | None, class_lists: frozenset[str]) -> Catalog:
        """The split comes first, so that no class list moves an image from one to another."""
        part = self._whole if split is None else self.splits[split]
        if not class_lists:
            return part
        names = {name for listed in class_lists for name in self.class_lists[listed]}
        narrowed = of_classes(part, names)
        if not len(narrowed):
            raise OptionError(f"the split {split!r} has no class of {some(sorted(class_lists))}")
        return narrowed


def _listed(names: dict[str, Catalog] | dict[str, list[str]]) -> str:
    return some(names, 20) or "it has none"


@contextmanager
def _blaming(flag: str) -> Iterator[None]:
    try:
        yield
    except (OptionError, DataError) as error:
        raise OptionError(f"{flag}: {error}") from error
