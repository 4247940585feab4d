"""The service's single batches are the loader's, and neighbouring steps share one deal."""

import refgame as rg
from refgame._games.dealer import GameDealer
from refgame._serving import Schedule, Served
from support.helpers import assert_same_batches

PIXELS = rg.Pixels(16)


def test_neighbouring_steps_share_a_deal(catalog, monkeypatch):
    loader = rg.GameLoader(catalog, rg.Game(2), 2, pixels=PIXELS, games=39, device="cpu")
    expected = [loader.batch(step) for step in range(20)]
    dealt = []

    def noting(dealer, epoch, numbers, deal=GameDealer.deal):
        dealt.append(numbers.size)
        return deal(dealer, epoch, numbers)

    served = Served(catalog, "auto", "cpu")
    planner = served.planner(served.catalog, rg.Game(2), 0, 39, PIXELS, ())
    monkeypatch.setattr(GameDealer, "deal", noting)
    schedule = Schedule(39, 2, False, 0, 1)
    assert_same_batches([planner.batch(schedule, 0, step) for step in range(20)], expected)
    assert dealt == [32, 6, 1]  # Sixteen steps, the other full ones, and the short last one.
