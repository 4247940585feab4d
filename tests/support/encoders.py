"""A small model whose features are easy to work out."""

import copy
import threading

import torch
from torch import nn

import refgame as rg

PIXELS = rg.Pixels(32, mean=0.5, std=0.25)


class Eye(nn.Module):
    """Its batch norm and dropout give other features in training mode."""

    gain = 1

    def __init__(self, seed=0):
        super().__init__()
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            layers = [nn.Conv2d(3, 6, 8, 8), nn.BatchNorm2d(6), nn.Dropout(), nn.Flatten(2)]
        self.layers, self.calls = nn.Sequential(*layers), []

    def forward(self, images):
        self.calls += [(threading.current_thread().name, torch.is_grad_enabled())] * len(images)
        return self.layers(images) * self.gain


def expected_of(model, catalog, pixels=PIXELS):
    with torch.no_grad():
        return copy.deepcopy(model).eval()(catalog.load(pixels, device="cpu"))


def assert_features(batches, senders, candidates=None):
    candidates = senders if candidates is None else candidates
    for batch in batches:
        info = batch.to("cpu").info
        torch.testing.assert_close(batch.sender.cpu(), senders[info["sender_index"]])
        torch.testing.assert_close(batch.candidates.cpu(), candidates[info["candidate_index"]])
