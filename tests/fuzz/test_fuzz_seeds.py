"""The fuzz targets' seeds, which include all that fuzzing has found, run without the fuzzer."""

from importlib import import_module

import pytest

from fuzz import TARGETS


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", TARGETS)
def test_seeds_and_their_beginnings_give_only_our_errors(name):
    target = import_module(f"fuzz.{name}")
    assert target.SEEDS
    for seed in target.SEEDS:
        for length in {len(seed) * eighths // 8 for eighths in range(9)}:
            target.one_input(seed[:length])
