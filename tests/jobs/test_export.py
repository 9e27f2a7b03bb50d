import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import rlx
from rlx.envs.spaces import at, leaves, name_of, nest
from rlx.jobs.export import standalone
from tests import games
from tests.helpers import takes, tiered, train

NESTED = "env=tests.toys:Spaces env.kwargs.obs=everything model.normalize_obs=true steps=60"

# Given the observations, it prints nothing and leaves its answers in a file.
ALONE = """
import numpy, pickle, sys, onnxruntime
session = onnxruntime.InferenceSession("policy.onnx")
names = [output.name for output in session.get_outputs()]
inputs = pickle.load(open("inputs", "rb"))
for extra in session.get_inputs()[len(inputs) :]:  # The first state, reward and skill.
    dtype = "int64" if extra.name == "skill" else "float32"
    inputs[extra.name] = numpy.zeros([7, *extra.shape[1:]], dtype)
results = session.run(None, inputs)
pickle.dump(dict(zip(names, results)), open("outputs", "wb"))
assert not {"rlx", "torch", "gymnasium"} & set(sys.modules)
"""


def richest_action(algo):
    return (
        "hybrid" if takes(algo, "unbounded") else "boxes" if takes(algo, "bounded") else "choices"
    )


def batch_and_actions(policy, count=7):
    policy.observation_space.seed(0)
    observations = [policy.observation_space.sample() for _ in range(count)]
    batch = {}
    for path, space in leaves(policy.observation_space, "obs"):
        dtype = np.int64 if "Discrete" in type(space).__name__ else np.float32
        batch[path] = np.array([at(observation, path) for observation in observations], dtype)
    skill = 0 if policy.skills else None
    return batch, [policy.reset() or policy.act(obs, skill=skill) for obs in observations]


def assert_same_actions(output_at, actions, space):
    for path, leaf in leaves(space, "action"):
        actual = np.asarray(output_at(path))
        assert actual.dtype == leaf.dtype
        np.testing.assert_allclose(
            actual, [at(action, path) for action in actions], rtol=0, atol=1e-5
        )


@pytest.mark.parametrize("algo", tiered("ppo"))
def test_onnx_matches_the_loaded_policy_in_a_process_without_rlx(algo, cli):
    policy = rlx.load(train(algo, NESTED, f"env.kwargs.action={richest_action(algo)}").path)
    status, out, _ = cli("export run out=policy.onnx")
    assert (status, "input  obs/inner/a: float32 [batch, 2, 2]" in out) == (0, True)
    assert sorted(path.name for path in Path().iterdir()) == ["policy.onnx", "run"]
    assert sys.prefix.encode() not in Path("policy.onnx").read_bytes()
    batch, actions = batch_and_actions(policy)
    Path("inputs").write_bytes(pickle.dumps({name_of("obs", k): v for k, v in batch.items()}))
    subprocess.run([sys.executable, "-c", ALONE], check=True)
    outputs = pickle.loads(Path("outputs").read_bytes())
    assert_same_actions(lambda path: outputs[name_of("action", path)], actions, policy.action_space)


@pytest.mark.parametrize(
    ("algo", "options"),
    [
        ("ppo", f"{NESTED} env.kwargs.action=hybrid"),
        ("ppo", "env=tests.toys:Spaces env.kwargs={obs:discrete,action:infinite}"),
        (
            "sac",
            f"{NESTED} env.kwargs.action=lopsided model._target_=tests.toys:Noisy model.hidden=",
        ),
        ("dqn", ""),
        pytest.param("sac_gmm", "", marks=pytest.mark.slow),
        *(
            pytest.param(
                algo,
                f"{NESTED} env.kwargs.action=hybrid algo.action_head=autoregressive",
                marks=pytest.mark.slow,
            )
            for algo in ("sac", "ppo")
        ),
    ],
)
@pytest.mark.slow
def test_torch_export_takes_and_gives_the_spaces_own_structure(algo, options, cli):
    policy = rlx.load(train(algo, options).path, "best")
    assert cli("export run out=deep/policy.pt2 checkpoint=best")[0] == 0
    batch, actions = batch_and_actions(policy)
    obs = nest(policy.observation_space, lambda path: torch.tensor(batch[path]))
    result = torch.export.load("deep/policy.pt2").module()(obs)
    assert_same_actions(lambda path: at(result, path).detach(), actions, policy.action_space)


def test_a_frame_stacked_policy_takes_its_frames_oldest_first(cli):
    policy = rlx.load(train("td3", "env.frame_stack=2").path)
    assert cli("export run")[0] == 0
    frames = np.float32([[[1, 0, 5], [0, 1, -5]]])
    (action,) = onnxruntime.InferenceSession("run/policy.onnx").run(None, {"obs": frames})
    assert action[0] == pytest.approx([policy.act(frame) for frame in frames[0]][-1], abs=1e-5)


@pytest.mark.parametrize(
    ("algo", "options", "out"),
    [("r2d1", "", "policy.onnx"), ("ppo", "model=lstm env.observe_last_step=true", "policy.pt2")],
)
@pytest.mark.slow
def test_a_recurrent_policy_takes_and_returns_its_state_beside_mask_and_pixels(
    algo, options, out, cli
):
    run = train(algo, options, "env=tests.games:Dot env.kwargs.masked=true steps=60")
    status, printed, _ = cli(f"export run out={out}")
    assert (status, "input  obs: uint8 [batch, 8, 8, 3]" in printed) == (0, True)
    policy, env = rlx.load(run.path), games.Dot(masked=True)
    session = out.endswith("onnx") and onnxruntime.InferenceSession(out)
    program = session or torch.export.load(out).module()
    (obs, info), reward = env.reset(seed=0), 0
    state = np.zeros((1, policy._eval_policy._agent.policy.state_size + 4), np.float32)
    for _ in range(4):
        extras = {"action_mask": info["action_mask"][None], "reward": np.float32([reward])}
        inputs = {"obs": obs[None], **extras, "state": state}
        if session:
            action, state = session.run(["action", "next_state"], inputs)
        else:
            tensors = {name: torch.tensor(array) for name, array in inputs.items()}
            action, state = (t.numpy(force=True) for t in program(tensors.pop("obs"), **tensors))
        assert action == policy.act(obs, action_mask=info["action_mask"], reward=reward)
        np.testing.assert_allclose(
            state[:, :-4], policy._eval_policy._carry[:, : state.size - 4], atol=1e-5
        )
        obs, reward, *_, info = env.step(action[0])


def test_an_export_that_differs_is_not_written(cli, monkeypatch):
    train("td3")
    decode = standalone._decode
    monkeypatch.setattr(standalone, "_decode", lambda *arguments: decode(*arguments) + 1e-4)
    status, _, err = cli("export run out=policy.pt2")
    assert (status, "differs from the live policy" in err, Path("policy.pt2").exists()) == (
        1,
        True,
        False,
    )
