import pytest
import torch

import refgame as rg
from refgame import train


def test_it_agrees_with_sorting_by_cosine():
    torch.manual_seed(0)
    gallery = torch.randn(5000, 8) * torch.rand(5000, 1)
    answers = torch.randint(5000, (3400,))  # More than are compared at once.
    queries = gallery[answers] + 0.1 * torch.randn(3400, 8)
    nearest = (queries @ (gallery / gallery.norm(dim=1, keepdim=True)).T).topk(10).indices
    with torch.autocast("cpu"):
        found = train.recall(queries.numpy(), gallery, answers, [1, 10])
    for k, accuracy in found.items():
        won = int((nearest[:, :k] == answers[:, None]).sum())
        assert 0 < won < 3400
        assert accuracy == train.Accuracy.of(won, 3400)


def test_any_right_answer_will_do():
    correct = torch.tensor([[False, True, True], [False, False, True]])
    queries = torch.tensor([[2, 3, 1], [2, 3, 1]])
    assert [train.recall(queries, torch.eye(3), correct, k).mean for k in (1, 2, 9)] == [
        0.5,
        0.5,
        1,
    ]


def test_one_vector_for_everything_wins_nothing():
    assert train.recall(torch.ones(9, 4), torch.ones(9, 4), range(9), 8).mean == 0


@pytest.mark.parametrize(
    ("queries", "correct", "k", "message"),
    [
        (torch.eye(2) / 0, [0, 1], 1, "finite"),
        (torch.eye(3), [0, 1, 1], 1, "3 numbers each"),
        (torch.eye(2), [0, 2], 1, "query 1 has no right answer"),
        (torch.eye(2), torch.zeros(2, 2, dtype=torch.bool), 1, "query 0 has no right answer"),
        (torch.eye(2), torch.eye(2), 1, "or a mask"),
        (torch.eye(2), [0, 1], 0, "k must be"),
    ],
)
def test_bad_input_is_refused(queries, correct, k, message):
    with pytest.raises(rg.OptionError, match=message):
        train.recall(queries, torch.eye(2), correct, k)
