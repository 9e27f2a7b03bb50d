import importlib.util
import shutil

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rlx
from tests.helpers import resume, rows, train


def test_tensorboard_shows_one_history_after_a_resume_from_an_earlier_step():
    train("sac", "log.tensorboard=true checkpoint.every=100", stop_at=170)
    shutil.rmtree("run/checkpoints/180")
    resume("run")
    events = EventAccumulator("run/tensorboard", purge_orphaned_data=False).Reload()
    for key in ("eval/return", "loss/critic"):
        expected = [(row["step"], pytest.approx(row[key])) for row in rows("run") if key in row]
        assert [(event.step, event.value) for event in events.Scalars(key)] == expected


def test_without_the_extra_the_run_is_refused_by_its_name(monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *a: name != "tensorboard" and find(name, *a)
    )
    with pytest.raises(rlx.UsageError, match="extra 'tensorboard'"):
        train("sac", "log.tensorboard=true")
