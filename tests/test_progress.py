"""When a progress bar appears."""

import io
import sys

from esl_linear import _progress
from esl_linear._checks import explains_options


def test_the_delay_counts_from_the_start_of_the_users_call(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    clock = [100.0]
    monkeypatch.setattr(_progress.time, "monotonic", lambda: clock[0])

    @explains_options
    def loop(after):
        clock[0] += after
        with _progress.progress("Work") as bar:
            return bar.delay

    @explains_options
    def three_loops():
        return [loop(0), loop(1.5), loop(1.5)]

    assert three_loops() == [2, 0.5, 0.1]
    assert loop(0) == 2
