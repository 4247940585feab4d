import multiprocessing
import sys
import threading

import pytest
import tqdm.std

from refgame import train
from refgame._runtime.progress import progress_bar


class CountedAverages(train.Averages):
    reads = 0

    def compute(self):
        self.reads += 1
        return {"loss": 1.0}


@pytest.fixture
def clock(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(tqdm.std, "time", lambda: now[0])
    return now


def test_a_resumed_run_logs_rare_whole_lines(clock, capsys):
    averages = CountedAverages()
    line = train.ProgressLine(averages, 1025)
    for step in range(1000, 1026):
        line(step)
        assert (averages.reads > 0) == (step >= 1010)
        clock[0] += 1
    assert capsys.readouterr().err == "".join(
        f"step {step:,}/1,025   1.00 steps/s  loss 1\n" for step in (1010, 1020, 1025)
    )


def test_a_terminal_keeps_one_line(clock, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    bar = progress_bar("decoding", 3)
    for _ in range(3):
        clock[0] += 1
        bar.advance(1)
    shown = capsys.readouterr().err
    assert (shown.count("\r"), shown.count("\n")) == (3, 1)
    assert "3/3" in shown


def test_other_ranks_show_nothing(capsys, monkeypatch):
    monkeypatch.setattr("refgame.train._averages.own_rank", lambda: 1)
    train.ProgressLine(train.Averages(), 1)(1)
    assert capsys.readouterr().err == ""


def test_a_bar_starts_no_thread_and_leaves_multiprocessing_alone(monkeypatch):
    monkeypatch.setattr(multiprocessing.context._default_context, "_actual_context", None)
    threads = set(threading.enumerate())
    progress_bar("decoding", 1).advance(1)
    assert set(threading.enumerate()) <= threads
    assert multiprocessing.get_start_method(allow_none=True) is None
