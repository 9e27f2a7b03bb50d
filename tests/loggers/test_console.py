import io
from types import SimpleNamespace

import pytest
from rich.console import Console

from rlx.core.protocols import Clock
from rlx.loggers.console import LiveDisplay


def screen(width, history, title="sac on [bold]Odd"):
    console = Console(file=io.StringIO(), width=width)
    LiveDisplay(console, title, Clock(budget=1000, step=500), history).close("finished")
    return console.file.getvalue()


def test_the_display_shows_progress_returns_and_a_rising_curve():
    history = [{"step": step, "train/return": step * 10.0} for step in range(10, 501, 10)]
    shown = screen(65, [*history, {"step": 500, "eval/return": 12.5, "eval/return_std": 2.0}])
    for part in ("sac on [bold]Odd", "500/1,000", "train return 5,000", "eval return 12.5 ± 2"):
        assert part in shown
    blocks = [line.count("█") for line in shown.splitlines() if "█" in line]
    assert blocks == sorted(set(blocks))
    assert len(blocks) == 5


@pytest.mark.parametrize("width", [12, 30, 200])
@pytest.mark.parametrize("returns", [[], [1.0], [3.0, 3.0], [-1e30, 1e-30]])
def test_the_display_fits_any_terminal_and_any_returns(width, returns):
    history = [{"step": 400 * index, "train/return": value} for index, value in enumerate(returns)]
    assert 0 < max(map(len, screen(width, history).splitlines())) <= width


def test_the_display_says_that_it_compiles_and_leaves_that_out_of_its_estimate(monkeypatch):
    now, clock = SimpleNamespace(monotonic=lambda: 0), Clock(budget=1000)
    monkeypatch.setattr("rlx.loggers.console.time", now)
    compiler = SimpleNamespace(seconds=0, current_step=None)
    console = Console(file=io.StringIO(), width=100)
    display = LiveDisplay(console, "", clock, [], compiler)
    display.close("finished")

    def shown(seconds, step, compiling, name):
        now.monotonic, clock.step = lambda: seconds, step
        compiler.seconds, compiler.current_step = compiling, name
        with console.capture() as captured:
            console.print(display._render())
        return captured.get()

    during = shown(11, 100, 10, "learn")
    assert ("compiling 'learn'" in during, "left" in during) == (True, False)
    assert "100 steps/s  0:00:08 left" in shown(32, 200, 30, None)
