"""Lists what a path holds. An archive that is no shard is listed as the folder that it was."""

import os
import posixpath
import re
import tarfile
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice

from ..._errors import DataError, some
from ..._runtime.faults import passing_faults
from ..._table.build import SPLIT_NAME
from ..leftovers import account_for, is_paperwork
from ..scan import Findings, path_order
from ..storage.archive import Archive, archive_stem, archive_suffix, is_tar
from ..storage.archive_tree import ArchiveTree
from ..storage.tars import members_of
from ..storage.walk import extension, is_image, is_litter, list_files
from .folders import LAYOUTS, detect_layout
from .interface import MOST_ILLUSTRATIONS, Contents

_MEMBERS_TO_PEEK_AT = 200
_MOST_FIELDS = 50
# `shard-0001` and `00042`, but not ImageNet's `n01440764`.
_SHARD_NAME = re.compile(r"(^|[-_. ]|[a-z]{2})\d+($|[-_.])", re.IGNORECASE)


def contents_of(path: str, layout: str, findings: Findings) -> Contents:
    kind = findings.tree.kind(path)
    if kind in (None, "dead link"):
        raise DataError(f"{path} does not exist")
    if kind == "folder":
        root = path
    elif _are_folders([path], layout, findings):
        root = _inside(path, findings)
    else:
        root, name = os.path.split(path)
        return Contents(path, layout, root, [name], is_file=True)

    names = list_files(root, findings)
    while True:  # What an archive holds may be archives again.
        archives = _worth_opening(names, layout)
        paths = [findings.tree.describe(os.path.join(root, name)) for name in archives]
        if not archives or not _are_folders(paths, layout, findings):
            return Contents(path, layout, root, names)
        others = sorted(set(names) - set(archives))
        if len(archives) == 1 and not SPLIT_NAME.fullmatch(_stem(paths[0])):
            account_for(others, findings.account)
            root = _inside(paths[0], findings)
            names = list_files(root, findings)
        else:
            inner = {name: _mount(root, name, findings) for name in archives}
            _refuse_mixed(root, inner)
            names = sorted(chain(others, *inner.values()), key=path_order)


def _refuse_mixed(root: str, inner: dict[str, list[str]]) -> None:
    """Archives of archives beside archives of images are neither classes nor splits alike."""
    loose = [name for name, keys in inner.items() if any(map(is_image, keys))]
    nested = [n for n, keys in inner.items() if n not in loose and any(map(archive_suffix, keys))]
    if loose and nested:
        raise DataError(
            f"in {root}, {some(nested)} hold further archives, but {some(loose)} hold images: "
            "open each by its own path"
        )


def tar_shards(names: Sequence[str]) -> list[str]:
    """The tar files, plain or compressed. Of one that is there in both forms, the plain one."""
    return _without_twins(list(filter(is_tar, names)))


def _without_twins(archives: list[str]) -> list[str]:
    plain = {archive_stem(name) for name in archives if extension(name) == "tar"}
    return [n for n in archives if extension(n) == "tar" or archive_stem(n) not in plain]


def _worth_opening(names: list[str], layout: str) -> list[str]:
    """Archives beside loose images, Parquet files or their own folders are likely backups."""
    archives = _without_twins(list(filter(archive_suffix, names)))
    if not archives:
        return []
    counts = Counter(map(extension, names))
    images = sum(map(is_image, names))
    may_illustrate = MOST_ILLUSTRATIONS if counts["tar"] and layout == "auto" else 0
    if images > may_illustrate or counts["parquet"]:
        return []
    stems = Counter(map(archive_stem, archives))
    taken = {name[: at.start()] for name in names for at in re.finditer("/|$", name)}
    return [n for n in archives if stems[archive_stem(n)] == 1 and archive_stem(n) not in taken]


def _are_folders(paths: list[str], layout: str, findings: Findings) -> bool:
    """Zip files are. Tar files are, unless they may be WebDataset's shards."""
    tars = list(filter(is_tar, paths))
    if not tars:
        return all(map(archive_suffix, paths))
    if layout != "auto":
        return layout != "webdataset"
    is_numbered = sum(bool(_SHARD_NAME.search(_stem(path))) for path in tars) * 2 > len(tars)
    if (is_numbered and len(tars) > 1) or any(_has_samples(tar, findings) for tar in tars[:3]):
        return False
    listed = ([n for n in _opened(path, findings).members if not _is_litter(n)] for path in tars)
    if len(tars) > 1 and not any(SPLIT_NAME.search(_stem(path)) for path in tars):
        return any(any(map(_is_data, names)) for names in listed)  # One for each class.
    return any(map(_has_structure, listed))


def _has_samples(path: str, findings: Findings) -> bool:
    """Whether the first images come with other fields, as in `1.jpg` and `1.cls`."""
    with (
        suppress(OSError, ValueError, RecursionError, tarfile.TarError),
        passing_faults(f"read {path}"),
        findings.tree.open(path) as file,
    ):
        members = islice(members_of(file, path), _MEMBERS_TO_PEEK_AT)
        names = [info.name for info in members if not info.isdir() and not _is_litter(info.name)]
        fields = Counter(map(_sample_of, names))
        alone = [fields[_sample_of(name)] == 1 for name in names if is_image(name)]
        # `cat.1.jpg` and `cat.2.jpg` share a stem too, but so many fields make no sample.
        is_sample = 2 * sum(alone) < len(alone) and max(fields.values()) < _MOST_FIELDS
        return is_sample or any(extension(name) == "cls" for name in names)
    return True  # The shards' scanner tells what is wrong with it.


def _sample_of(name: str) -> tuple[str, str]:
    folder, last = posixpath.split(name)
    return folder, last.partition(".")[0]


def _has_structure(names: list[str]) -> bool:
    """Whether a tar file's folders or names say something that a shard's would not."""
    images = list(filter(is_image, names))
    if not images:
        return any(map(_is_data, names))
    has_sketches = bool(LAYOUTS[detect_layout(images)].sketch_mark)
    return has_sketches or len(set(map(posixpath.dirname, images))) > 1


def _inside(path: str, findings: Findings) -> str:
    """The folder in an archive that holds the data, past any that only wrap it."""
    archive = _opened(path, findings)
    folder = ""
    while inner := _only_folder(archive.folders[folder]):
        deeper = posixpath.join(folder, inner)
        is_class = folder and "folder" not in archive.folders[deeper].values()
        if is_class or SPLIT_NAME.fullmatch(inner):
            break
        folder = deeper
    return f"{path}/{folder}" if folder else path


def _mount(root: str, name: str, findings: Findings) -> list[str]:
    """Lets `cat.tar` be the folder `cat`, whether or not its files are in a `cat` of their own."""
    tree = _archives(findings)
    path = tree.describe(os.path.join(root, name))
    inner = _only_folder(_opened(path, findings).folders[""])
    is_wrapper = inner and (
        inner.lower() == _stem(name).lower() or not SPLIT_NAME.fullmatch(_stem(name))
    )
    stem = archive_stem(name)
    folder = os.path.join(root, stem)
    tree.aliases[folder] = f"{path}/{inner}" if is_wrapper else path
    return [f"{stem}/{key}" for key in list_files(folder, findings)]


def _only_folder(entries: Mapping[str, str]) -> str | None:
    names = [
        name
        for name, kind in entries.items()
        if not is_litter(name) and (kind == "folder" or not is_paperwork(name))
    ]
    return names[0] if len(names) == 1 and entries[names[0]] == "folder" else None


def _opened(path: str, findings: Findings) -> Archive:
    findings.watch(path)
    archive = _archives(findings).archive(path)
    for note in archive.notes:
        findings.account.doubt(note)
    return archive


def _archives(findings: Findings) -> ArchiveTree:
    assert isinstance(findings.tree, ArchiveTree)
    return findings.tree


def _stem(path: str) -> str:
    return archive_stem(os.path.basename(path))


def _is_litter(name: str) -> bool:
    return any(is_litter(part) for part in name.split("/") if part != ".")


def _is_data(name: str) -> bool:
    return is_image(name) or bool(archive_suffix(name)) or extension(name) == "parquet"
