import json
import os
import subprocess
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest

import rlx
from tests.helpers import RLX, assert_same_run, train
from tests.loggers.test_wandb import items, records

FILMED = "env=tests.toys:Filmed"


def frames(path):
    reader = imageio_ffmpeg.read_frames(str(path))
    width, height = next(reader)["size"]
    return np.array([np.frombuffer(frame, np.uint8).reshape(height, width, 3) for frame in reader])


def test_eval_films_every_frame_and_scores_as_without(cli):
    train("sac", FILMED)
    filmed = json.loads(cli("eval run video=true video_episodes=2 --json")[1])
    assert filmed["returns"] == json.loads(cli("eval run --json")[1])["returns"]
    assert [path.name for path in Path("run/videos").iterdir()] == [Path(filmed["video"]).name]
    assert frames(filmed["video"]).mean((1, 2, 3)) == pytest.approx([0, 60, 120, 180] * 2, abs=3)


def test_videos_during_training_reach_wandb_and_change_nothing():
    train("dqn", "eval.video=true wandb.mode=offline")
    assert sorted(path.name for path in Path("run/videos").iterdir()) == [
        "100.mp4",
        "200.mp4",
        "240.mp4",
    ]
    assert frames("run/videos/240.mp4").shape[1:] == (400, 600, 3)
    (file,) = Path("run/wandb").glob("offline-run-*/*.wandb")
    history = [items(entry.history.item) for entry in records(file) if entry.HasField("history")]
    assert [row["step"] for row in history if any("eval/video" in key for key in row)] == [
        100,
        200,
        240,
    ]
    assert_same_run("run", train("dqn", folder="without").path)


def test_a_camera_that_breaks_does_not_stop_training(capsys):
    assert train("sac", FILMED, "eval.video=true env.kwargs.breaks_after=2").status == "finished"
    assert capsys.readouterr().err.count("the camera broke") == 1
    assert list(Path("run/videos").iterdir()) == []


def test_an_env_that_cannot_render_is_refused_before_training():
    with pytest.raises(rlx.UsageError, match="takes no render_mode"):
        train("sac", "env=tests.toys:Counting eval.video=true")
    assert list(Path().iterdir()) == []


@pytest.mark.slow
def test_mujoco_is_filmed_without_a_screen_or_the_message_says_what_to_install():
    def film(*options, **changes):
        bare = {k: v for k, v in os.environ.items() if not k.endswith(("DISPLAY", "_GL"))}
        command = [*RLX, "eval", "run", "max_steps=3", *options]
        return subprocess.run(command, env=bare | changes, capture_output=True, text=True)

    train("sac", "env=HalfCheetah steps=30")
    refused = film("video=true", MUJOCO_GL="glfw")
    assert (refused.returncode, "apt install" in refused.stderr) == (2, True)
    result = film("video=true", "out=chee:tah.mp4")
    if "Neither EGL nor OSMesa" in result.stderr:
        pytest.skip("this machine has no headless renderer")
    assert result.returncode == 0
    assert all(line.startswith("rlx: ") for line in result.stderr.splitlines())
    pictures = frames(Path("chee:tah.mp4").absolute())
    assert (pictures.shape, pictures.std() > 20) == ((4, 480, 480, 3), True)


def test_a_window_needs_a_screen(cli, monkeypatch):
    train("dqn", "steps=30")
    monkeypatch.setattr("rlx.envs.gl.is_headless", lambda: True)
    assert "needs a screen" in cli("eval run window=true")[2]
