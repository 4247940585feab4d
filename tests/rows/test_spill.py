"""The file for rows that no other tier has room for."""

import ctypes
import os

import numpy as np
import pytest

from refgame._rows.tiers.spill import SpillTier


def offer(tier, *records):
    records = np.array(records)
    return tier.offer(records, records.astype(np.uint8).repeat(5).reshape(-1, 5))


def holds(tier, *records):
    addresses = tier.locate(np.array(records)).addresses.tolist()
    rows = [address and ctypes.string_at(address, 5) for address in addresses]
    return rows == [bytes([record] * 5) for record in records]


def test_it_needs_no_call_that_windows_lacks(monkeypatch):
    monkeypatch.delattr(os, "pwrite")
    tier = SpillTier(5, 9)
    assert offer(tier, 7, 2) == 2
    assert holds(tier, 2, 7)
    assert not holds(tier, 3)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # Other tests have left threads.
def test_a_parent_and_its_child_write_at_once():
    tier = SpillTier(5, 256)
    offer(tier, 1)
    child = os.fork()
    records = range(2, 128) if child else range(128, 256)
    is_right = False
    try:
        is_right = all(offer(tier, *records) and holds(tier, 1, *records) for _ in range(100))
    finally:
        if not child:
            os._exit(int(not is_right))
    assert os.waitpid(child, 0)[1] == 0
    assert is_right
