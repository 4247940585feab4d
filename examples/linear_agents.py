"""A linear sender and receiver for features, and a measure of their language."""

import torch
from torch import nn
from torch.nn import functional


class LinearAgents(nn.Module):
    def __init__(self, width: int, length: int = 8, vocabulary: int = 8) -> None:
        super().__init__()
        symbols = length * vocabulary
        # Sketches and photos lie far apart among the features, so each agent centres its own.
        self.sender, self.receiver_eye = (
            nn.Sequential(nn.Flatten(), nn.BatchNorm1d(width), nn.Linear(width, symbols))
            for _ in range(2)
        )
        self.receiver_ear, self.vocabulary = nn.Linear(symbols, symbols), vocabulary

    def speak(self, features: torch.Tensor) -> torch.Tensor:
        """One-hot symbols, `[B, length, vocabulary]`."""
        logits = self.sender(features).unflatten(1, (-1, self.vocabulary))
        if self.training:  # Discrete on the way forward, and smooth on the way back.
            return functional.gumbel_softmax(logits, hard=True)
        return functional.one_hot(logits.argmax(-1), self.vocabulary).float()

    def choose(self, message: torch.Tensor, candidates: torch.Tensor) -> torch.Tensor:
        """A score for each candidate, `[B, K]`."""
        seen = self.receiver_eye(candidates.flatten(0, 1)).unflatten(0, candidates.shape[:2])
        heard = self.receiver_ear(message.flatten(1)).unsqueeze(1)
        return 3 * functional.cosine_similarity(seen, heard, dim=-1)

    def forward(self, features: torch.Tensor, candidates: torch.Tensor) -> torch.Tensor:
        return self.choose(self.speak(features), candidates)


def topographic_similarity(messages: torch.Tensor, meanings: torch.Tensor) -> float:
    """Spearman's correlation, over all pairs, of their Hamming and their Euclidean distances."""
    hamming = torch.pdist(messages.argmax(-1).cpu().double(), p=0)
    euclidean = torch.pdist(meanings.reshape(len(meanings), -1).cpu().double())
    return float(torch.corrcoef(torch.stack([_ranks(hamming), _ranks(euclidean)]))[0, 1])


def _ranks(values: torch.Tensor) -> torch.Tensor:
    """Equal values share their mean rank."""
    ordered = values.sort().values
    first, after = (torch.searchsorted(ordered, values, right=right) for right in (False, True))
    return (first + after).double() / 2
