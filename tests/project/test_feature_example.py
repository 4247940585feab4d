import importlib
import re
from argparse import Namespace
from pathlib import Path

import pytest
import torch
from torch import nn

import refgame as rg

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module("train_on_features")


def test_agents_learn_to_talk_about_a_saved_encoders_features(example, demo_root, tmp_path, capsys):
    torch.save(nn.AdaptiveAvgPool2d(10), encoder := tmp_path / "encoder.pt")
    example.main(Namespace(data=demo_root, encoder=str(encoder), column=None, steps=200, seed=0))
    instances, classes = capsys.readouterr().out.splitlines()
    accuracy, shuffled, similarity = map(float, re.findall(r"-?\d+\.\d+", instances)[::3])
    assert accuracy > 40 > 30 > shuffled
    assert similarity > 0.05
    assert classes.startswith("new classes:")
    assert len(Path(example.__file__).read_text().splitlines()) < 80


def test_meanings_may_come_from_a_column(example, catalog):
    features = rg.Features(nn.AdaptiveAvgPool2d(2), rg.Pixels(8))
    torch.manual_seed(0)
    agents = example.LinearAgents(12).eval()
    rows = catalog.load(features, device="cpu")
    agents.sender[1].running_mean = rows[catalog.items("sketch")].flatten(1).mean(0)
    agents.sender[1].running_var *= 1e-6
    # These lie exactly as far apart, in rank, as the messages do.
    catalog = catalog.with_columns(said=agents.speak(rows).flatten(1).detach())
    agents.to(catalog.load(features).device)
    assert example.report(agents, catalog, features, "said").endswith("similarity 1.00")
    assert not example.report(agents, catalog, features, None).endswith("similarity 1.00")


def test_topographic_similarity_is_a_rank_correlation_with_ties(example):
    messages = nn.functional.one_hot(torch.tensor([[0, 0], [0, 1], [1, 1]]))
    # The pairs' Hamming distances 1, 2, 1 have ranks 1.5, 3, 1.5.
    for meanings, expected in [([0, 1, 2], 1), ([0, 1, 9], 3**0.5 / 2), ([0, 9, 1], -(3**0.5) / 2)]:
        got = example.topographic_similarity(messages, torch.tensor(meanings))
        assert got == pytest.approx(expected)
