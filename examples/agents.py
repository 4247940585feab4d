"""A sender and a receiver that share nothing but a short message of discrete symbols."""

import torch
from torch import nn
from torch.nn import functional

SIZE = 32
WIDTH = 128


def eye() -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after, stride in ((3, 16, 1), (16, 32, 2), (32, 64, 2), (64, WIDTH, 2)):
        convolution = nn.Conv2d(before, after, 3, stride, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(after), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


class Agents(nn.Module):
    def __init__(self, length: int = 8, vocabulary: int = 8) -> None:
        super().__init__()
        symbols = length * vocabulary
        self.sender = nn.Sequential(
            eye(),
            nn.Linear(WIDTH, symbols),
            nn.BatchNorm1d(symbols),
            nn.Unflatten(1, (length, vocabulary)),
        )
        self.receiver_eye = nn.Sequential(eye(), nn.Linear(WIDTH, WIDTH))
        self.receiver_ear = nn.Sequential(nn.Flatten(-2), nn.Linear(symbols, WIDTH))

    def speak(self, image: torch.Tensor) -> torch.Tensor:
        """One-hot symbols, `[B, length, vocabulary]`."""
        logits = 3 * self.sender(image)
        if self.training:  # Discrete on the way forward, and smooth on the way back.
            return functional.gumbel_softmax(logits, tau=2.0, hard=True)
        return functional.one_hot(logits.argmax(-1), logits.shape[-1]).float()

    def choose(self, message: torch.Tensor, candidates: torch.Tensor) -> torch.Tensor:
        """A score for each candidate, `[B, K]`."""
        seen = self.receiver_eye(candidates.flatten(0, 1)).unflatten(0, candidates.shape[:2])
        heard = self.receiver_ear(message).unsqueeze(-2)
        return 10 * functional.cosine_similarity(seen, heard, dim=-1)

    def forward(self, image: torch.Tensor, candidates: torch.Tensor) -> torch.Tensor:
        return self.choose(self.speak(image), candidates)
