"""Rows that are parts of larger images."""

from collections.abc import Callable, Mapping

import numpy as np

from ..._arrays import Bytes, Ints
from ..._images.boxes import Boxes, Cuts
from .producer import BoxesFor, Filled, Producer, close_gaps


class RegionProducer(Producer):
    """Has the scenes' producer cut out each record's box, with one decoding for each scene."""

    def __init__(
        self, images: Producer, scenes: Ints, boxes: Boxes, describe: Callable[[int], str]
    ) -> None:
        self._images = images
        self._scenes = self.scenes = scenes
        self._boxes = boxes
        self._describe = describe
        self.name = images.name
        self.row_type = images.row_type
        self.cache_key = images.cache_key
        self.chunk_size = images.chunk_size

    def fill(self, records: Ints, out: Bytes) -> Filled:
        filled = self._cut(records, out[: len(records)])
        close_gaps(out, np.isin(records, filled.records))
        return filled

    def fill_crops(self, spans: Mapping[int, slice], boxes_for: BoxesFor, out: Bytes) -> Filled:
        records = np.repeat(list(spans), [span.stop - span.start for span in spans.values()])
        return self._cut(records, out[: len(records)], boxes_for)

    def release(self) -> None:
        self._images.release()

    def _cut(self, records: Ints, out: Bytes, crops_for: BoxesFor | None = None) -> Filled:
        """Writes `records[i]`, or a crop of it, to `out[i]`, and leaves a gap for a bad one."""
        scenes = self._scenes[records]
        order = np.argsort(scenes, kind="stable")
        distinct, starts, counts = np.unique(scenes[order], return_index=True, return_counts=True)
        slices = map(slice, starts.tolist(), (starts + counts).tolist())
        spans = dict(zip(distinct.tolist(), slices, strict=True))
        cuts: list[Cuts] = []

        def windows_for(sizes: Ints) -> Ints:
            cuts.append(self._boxes.take(records).cuts(sizes[np.argsort(order)]))
            windows = cuts[0].windows
            if crops_for:
                crops = crops_for(windows[:, 2:])
                windows = np.hstack([windows[:, :2] + crops[:, :2], crops[:, 2:]])
            return windows[order]

        is_in_order = (np.diff(order) > 0).all()
        rows = out if is_in_order else np.empty_like(out)
        filled = self._images.fill_crops(spans, windows_for, rows)
        if not is_in_order:
            out[order] = rows
        return self._of_regions(filled, records, cuts[0])

    def _of_regions(self, of_scenes: Filled, records: Ints, cuts: Cuts) -> Filled:
        errors = {}
        for place, record in enumerate(records.tolist()):
            scene = self._scenes.item(record)
            if scene in of_scenes.errors:
                errors[record] = of_scenes.errors[scene]
            elif place in cuts.problems:
                errors[record] = f"cannot cut out {self._describe(record)}: {cuts.problems[place]}"
        is_good = ~np.isin(records, list(errors))
        notices = dict(of_scenes.notices)
        overshooting = records[cuts.overshoots & is_good]
        if len(overshooting):
            notices["overshoot"] = (
                f"the box of {self._describe(overshooting.item(0))} reaches far beyond its image, "
                "and is cut at the edge: boxes are x, y, width and height in the upright image"
            )
        return Filled(records[is_good], errors, of_scenes.counts, notices)


class SceneProducer(RegionProducer):
    """Gives each record its whole scene. A scene's first record holds the row for all of them."""

    def __init__(self, images: Producer, scenes: Ints, describe: Callable[[int], str]) -> None:
        whole = np.broadcast_to([0.0, 0.0, 1.0, 1.0], (len(scenes), 4))
        super().__init__(images, scenes, Boxes(whole, are_shares=True), describe)
        _, firsts, places = np.unique(scenes, return_index=True, return_inverse=True)
        self.holders = firsts[places]
        self.scenes = None  # With one row for each scene, no rows share a decoding.
