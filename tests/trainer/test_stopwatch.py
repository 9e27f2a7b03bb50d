from types import SimpleNamespace

from rlx.trainer import stopwatch


def test_training_time_leaves_out_start_up_compiling_and_evaluation(monkeypatch):
    now = SimpleNamespace(time=100, compiling=0)
    monkeypatch.setattr(stopwatch, "time", SimpleNamespace(monotonic=lambda: now.time))

    def job(saved, step):
        now.compiling = 0
        watch = stopwatch.Stopwatch(now.time, lambda: now.compiling)
        if saved:
            watch.load_state_dict(saved)
        now.time += 3
        watch.start(step)
        now.time, now.compiling = now.time + 22, 20
        with watch.paused():
            now.time += 5
        return watch.state_dict(), watch.totals() | watch.lap(step + 50)

    saved, first = job(None, 0)
    assert first == {"time/elapsed": 30, "time/training": 2, "time/steps_per_second": 25}
    assert job(saved, 50)[1] == first | {"time/elapsed": 60, "time/training": 4}
