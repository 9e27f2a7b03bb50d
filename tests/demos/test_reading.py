"""Demonstration files as people make them give a clean file's steps, or a precise refusal."""

import io
import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box

import rlx
from rlx.demos import files, load, steps
from rlx.demos.steps import RequiredFields
from rlx.envs.adapter import ObsSettings, SpaceAdapter
from tests.helpers import ROOT, assert_identical, built, saved, small, train

PLAIN = ObsSettings(1, "auto", False, False)
BOUNDARY = SpaceAdapter(Box(-9, 9, (2,)), Box(np.float32([0, -4]), np.float32([1, 4])), PLAIN)
TD = RequiredFields(outcomes=True)


def clean(ends="terminated"):
    """Episodes of 3, 1 and 4 steps."""
    rng = np.random.default_rng(0)
    episodes = [rng.normal(size=(length + 1, 2)).astype(np.float32) for length in (3, 1, 4)]
    is_last = np.isin(np.arange(8), [2, 3, 7])
    return {
        "obs": np.concatenate([seen[:-1] for seen in episodes]),
        "action": rng.uniform([0, -4], [1, 4], (8, 2)).astype(np.float32),
        "reward": np.arange(8, dtype=np.float32),
        "next_obs": np.concatenate([seen[1:] for seen in episodes]),
        "terminated": is_last & (ends == "terminated"),
        "truncated": is_last & (ends == "truncated"),
    }


def read(path, needs=TD, adapter=BOUNDARY):
    storage, checksum = load.load(files.open_source(Path(path)), adapter, needs)
    fields = storage.gather(list(adapter.spec(1).columns()), np.array(storage.transitions()))
    return {name: field.numpy() for name, field in fields.items()}, checksum


def loaded(arrays, *arguments):
    np.savez("demos.npz", **arrays)
    return read("demos.npz", *arguments)


def without(arrays, *keys):
    return {key: array for key, array in arrays.items() if key not in keys}


def test_a_clean_file_is_scaled_and_cut_into_episodes():
    given = clean()
    found, _ = loaded(given)
    np.testing.assert_allclose(found["action"], (given["action"] - [0.5, 0]) / [0.5, 4], atol=1e-7)
    assert np.flatnonzero(found["first"]).tolist() == [0, 3, 4]
    assert_identical(without(found, "action", "first"), without(given, "action"))


D4RL = ["observations", "actions", "rewards", "next_observations", "terminals", "timeouts"]
MESSES = {
    "float64": lambda a: {key: array.astype(np.float64) for key, array in a.items()},
    "columns": lambda a: {key: array.reshape(8, -1) for key, array in a.items()},
    "0 and 1": lambda a: a | {key: a[key].astype(np.int8) for key in ("terminated", "truncated")},
    "D4RL": lambda a: dict(zip(D4RL, a.values(), strict=True)),
    "by column": lambda a: {key: np.asfortranarray(array) for key, array in a.items()},
    "big-endian": lambda a: a | {"obs": a["obs"].astype(">f4")},
    "cut off": lambda a: a | {"truncated": a["truncated"] & (np.arange(8) < 7)},
    "no timeouts": lambda a: without(a, "truncated"),
    "other keys": lambda a: a | {"next_action": a["action"], "dones": a["truncated"]},
    "unread pickles": lambda a: a | {"infos": np.array([{}] * 8)},
}


@pytest.mark.parametrize("mess", MESSES)
def test_a_messy_file_gives_a_clean_ones_steps_and_checksum(mess):
    assert_identical(loaded(MESSES[mess](clean("truncated"))), loaded(clean("truncated")))


@pytest.mark.parametrize("has_next", [True, False])
def test_so_does_a_file_for_each_episode_in_natural_order(has_next):
    given = clean("truncated")
    Path("episodes").mkdir()
    for number, rows in [(2, slice(0, 3)), (9, slice(3, 4)), (10, slice(4, 8))]:
        own = {key: array[rows] for key, array in without(given, "truncated").items()}
        if not has_next:
            own["obs"] = np.concatenate([own["obs"], own.pop("next_obs")[-1:]])
        np.savez_compressed(f"episodes/episode{number}.npz", **own)
    Path("episodes/._episode2.npz").write_text("left by a Mac")
    assert_identical(read("episodes"), loaded(given))


def test_without_next_obs_only_what_is_unknown_and_needed_is_left_out(capsys):
    given = clean("truncated")
    bare = without(given, "next_obs")
    assert loaded(bare, RequiredFields())[1] == loaded(given, RequiredFields())[1]
    found, _ = loaded(bare)
    assert "3 last steps of episodes are left out" in capsys.readouterr().err
    kept = [0, 1, 4, 5, 6]
    assert np.array_equal(found["next_obs"], given["next_obs"][kept])
    assert (found["reward"].tolist(), np.flatnonzero(found["first"]).tolist()) == (kept, [0, 2])
    assert len(loaded(without(clean(), "next_obs"))[0]["reward"]) == 8


@pytest.mark.parametrize("algo", ["bc", "ddpgfd"])
def test_a_file_without_next_obs_trains_the_same_weights(algo):
    env = "env=tests.toys:Spaces env.frame_stack=2 model.normalize_obs=true steps=40"
    whole = train(algo, env, folder="whole")
    with np.load(saved(whole.path)["config"]["demos"]) as arrays:
        np.savez("bare.npz", **without(arrays, "next_obs"))
    assert_identical(
        saved(train(algo, env, "demos=bare.npz").path)["agent"], saved("whole")["agent"]
    )


@pytest.mark.parametrize("block_bytes", [1, 10**6])
@pytest.mark.parametrize(
    "env",
    [
        "env=tests.games:Dot env.kwargs={masked:true,mixed:true,layout:unit}",
        "env=tests.games:Picky env.kwargs={action:hybrid,form:dict}",
        "env=tests.toys:Spaces env.kwargs={obs:everything,action:choices}",
    ],
)
def test_recorded_steps_load_as_a_training_env_shows_them(env, block_bytes, monkeypatch):
    from rlx.envs import training_env

    make = training_env.make_env
    monkeypatch.setattr(training_env, "make_env", lambda *a: rlx.record(make(*a), "demos.npz"))
    monkeypatch.setattr(steps, "_BLOCK_BYTES", block_bytes)
    view = "env.frame_stack=3 env.observe_last_step=true env.num_envs=1 algo.rollout_steps=84"
    with built(small("ppo", env, view)) as parts:
        parts.collector.random_until = 84
        chunk = parts.collector.collect(parts.learner.clock)
    found, _ = read("demos.npz", TD, parts.envs.adapter)
    if "Picky" in env:  # Nothing follows a termination, and a scaled action is rounded.
        for name in ("action", "obs/@last_step", "next_obs/@last_step"):
            np.testing.assert_allclose(found.pop(name), chunk.pop(name)[:, 0], atol=1e-6)
    assert_identical(found, {name: array[:, 0] for name, array in chunk.items()})


def changed(key, row, value):
    def change(arrays):
        arrays[key] = arrays[key].astype(np.float64)
        arrays[key][row] = value
        return arrays

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (changed("obs", (5, 1), np.nan), "obs, row 5, has nan at [1]"),
        (changed("reward", 6, np.inf), "reward, row 6, has inf"),
        (changed("next_obs", (7, 0), 1e300), "next_obs, row 7, has 1e+300"),
        (changed("action", (4, 1), 4.01), "action, row 4, has 4.01 at [1], outside the env's"),
        (changed("terminated", 1, 0.5), "terminated, row 1, has 0.5, which is neither"),
        (lambda a: a | {"obs": a["obs"][:, :1]}, "obs has shape (8, 1). With 8 actions"),
        (lambda a: a | {"reward": a["reward"][:7]}, "reward has shape (7,)"),
        (lambda a: a | {"reward": np.float32(1)}, "reward is one number"),
        (lambda a: a | {"obs": np.array([{}] * 8)}, "obs holds pickled objects"),
        (lambda a: a | {"action": np.array(["left"] * 8)}, "action holds <U4 values"),
        (lambda a: without(a, "reward"), "has no reward"),
        (
            lambda a: without(a, "truncated", "next_obs") | {"dones": a["terminated"]},
            "dones does not say",
        ),
        (lambda a: without(a, "truncated") | {"timeout": a["truncated"]}, "mean 'timeouts'"),
        (lambda a: a | {"observations": a["obs"]}, "has both obs and observations"),
        (lambda a: {key: array[:0] for key, array in a.items()}, "has no step"),
    ],
)
def test_a_fault_is_refused_by_file_key_and_row(change, message):
    with pytest.raises(rlx.UsageError, match=rf"demos\.npz.*{re.escape(message)}"):
        loaded(change(clean()))


def test_a_choice_or_mask_that_cannot_be_is_refused():
    adapter = SpaceAdapter(
        Box(-9, 9, (2,)), gym.spaces.Discrete(3, start=1), ObsSettings(1, "auto", True, False)
    )
    given = clean() | {"action": np.full(8, 2), "action_mask": np.ones((8, 3))}
    with pytest.raises(rlx.UsageError, match=r"action, row 3, has 0.0, which is not in Discrete"):
        loaded(changed("action", 3, 0)(dict(given)), TD, adapter)
    with pytest.raises(rlx.UsageError, match="action_mask, row 6, forbids"):
        loaded(changed("action_mask", (6, 1), 0)(dict(given)), TD, adapter)


def test_a_file_too_large_for_memory_is_refused_from_its_headers():
    with zipfile.ZipFile("vast.npz", "w") as archive:
        for key in ("obs", "action"):
            header = {"descr": "<f4", "fortran_order": False, "shape": (10**12, 2)}
            np.lib.format.write_array_header_1_0(content := io.BytesIO(), header)
            archive.writestr(f"{key}.npy", content.getvalue())
    with pytest.raises(rlx.UsageError, match=r"vast.npz: its 1,000,000,000,000 rows .* up to row"):
        read("vast.npz")


@pytest.mark.parametrize(
    "damage", [lambda raw: raw[:300], lambda raw: raw[:200] + bytes([raw[200] ^ 1]) + raw[201:]]
)
def test_a_damaged_file_is_refused_before_any_folder_is_made(damage, cli):
    Path("bad.npz").write_bytes(damage((ROOT / "tests/formats/1/demos.npz").read_bytes()))
    status, _, err = cli("train", small("bc", "demos=bad.npz"))
    assert (status, "bad.npz" in err, "Traceback" in err) == (2, True, False)
    assert [path.name for path in Path().iterdir()] == ["bad.npz"]


def test_d4rls_hdf5_and_minari_datasets_give_the_same_steps(monkeypatch):
    import h5py
    from minari.data_collector.episode_buffer import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    given = clean()
    with h5py.File("d4rl.hdf5", "w") as file:
        file.update(MESSES["D4RL"](given) | {"infos/qpos": given["obs"], "metadata/name": "x"})
    assert_identical(read("d4rl.hdf5"), loaded(given))

    folder = Path("store/toy/walk-v0/data").absolute()
    folder.mkdir(parents=True)
    storage = MinariStorage.new(folder, BOUNDARY.observation_space, BOUNDARY.action_space)
    storage.update_metadata({"minari_version": "0.5.4"})
    for rows in (slice(0, 3), slice(3, 4), slice(4, 8)):
        own = {key: array[rows] for key, array in given.items()}
        seen = np.concatenate([own["obs"], own["next_obs"][-1:]])
        ends = {"terminations": own["terminated"], "truncations": own["truncated"]}
        episode = EpisodeBuffer(
            observations=seen, actions=own["action"], rewards=own["reward"], **ends
        )
        storage.update_episodes([episode])
    monkeypatch.setenv("MINARI_DATASETS_PATH", "store")
    for name in ("toy/walk-v0", folder, folder / "main_data.hdf5"):
        assert_identical(read(files.locate(str(name))), loaded(given))

    metadata = json.loads((folder / "metadata.json").read_text())
    (folder / "metadata.json").write_text(json.dumps(without(metadata, "action_space")))
    with pytest.raises(rlx.UsageError, match="does not describe"):
        read(folder)


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
@pytest.mark.parametrize("jpeg", [True, False])
def test_minaris_lossy_images_are_announced(jpeg, data_format, capsys):
    from minari.data_collector.episode_buffer import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    space = gym.spaces.Dict(camera=Box(0, 255, (48, 48, 3), np.uint8))
    (folder := Path("data").absolute()).mkdir()
    storage = MinariStorage.new(
        folder, space, BOUNDARY.action_space, data_format=data_format, jpeg_encoding=jpeg
    )
    storage.update_metadata({"minari_version": "0.5.4"})
    frames = np.zeros((2, 48, 48, 3), np.uint8)
    frames[:, 10:20, 10:20, 0] = 255
    steps = {"actions": np.zeros((1, 2), np.float32), "rewards": [0.0]}
    ends = {"terminations": [True], "truncations": [False]}
    storage.update_episodes([EpisodeBuffer(observations={"camera": frames}, **steps, **ends)])
    assert [data.rows for data in files.open_source(folder).parts()] == [1]
    is_exact = np.array_equal(
        next(iter(storage.get_episodes([0])))["observations"]["camera"], frames
    )
    assert ("as JPEG" in capsys.readouterr().err, is_exact) == (jpeg, not jpeg)


@pytest.mark.slow
def test_a_million_transitions_load_in_seconds_and_little_more_than_their_size():
    command = [sys.executable, ROOT / "scripts" / "bench_demos.py", "--json"]
    for result in json.loads(subprocess.run(command, check=True, capture_output=True).stdout):
        assert result["seconds"] < 15
        assert result["peak"] < 2 * result["size"]
