"""A short soak passes, and a planted fault of each kind fails it."""

import sys
import time

import pytest

from refgame._loader.planner import PendingBatch
from refgame._rows.disk_cache.row_file import Listed
from soak.process import SoakFailure
from soak.supervisor import Soak

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def test_a_short_soak_finds_no_fault(tmp_path):
    counts = {figure.name: figure.median for figure in Soak(tmp_path, patience=60).run(8)}
    for name in ("batches checked", "cache builds", "kills", "stops", "folders swapped"):
        assert counts[name] > 0, name


def trust_the_cache():
    Listed.are_sound = lambda self, addresses, row_bytes: addresses != 0


def hang():
    PendingBatch.result = lambda _: time.sleep(600)


def leak():
    result, kept = PendingBatch.result, []
    until = time.monotonic()

    def leaking(self):
        while len(kept) < 100 * (time.monotonic() - until):
            kept.append(b"1" * 10**6)
        return result(self)

    PendingBatch.result = leaking


@pytest.mark.parametrize(
    ("plant", "seconds", "patience", "message"),
    [(trust_the_cache, 120, 60, "wrong pixels"), (hang, 1, 1, "hangs"), (leak, 3, 60, "grows")],
)
def test_a_planted_fault_is_found(tmp_path, plant, seconds, patience, message):
    with pytest.raises(SoakFailure, match=message):
        Soak(tmp_path, patience=patience, plant=plant).run(seconds)
