"""Envs that step a whole batch: each family gives true transitions, and resumes as it says."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import rlx
from rlx.agents.assessment import WorstEpisode
from rlx.collect import transition_queue
from rlx.core.state import snapshot
from tests import batches, helpers
from tests.helpers import assert_identical, assert_same_run, built, column, resume, small, train

MODES = "NextStep", "SameStep", "Disabled"
FAMILIES = [f"Counting env.kwargs.mode={mode}" for mode in MODES]
FAMILIES += [f"sync env.kwargs.mode={mode}" for mode in MODES]
FAMILIES += ["wrapped_sync", "asynchronous", "sb3", "Isaac"]
NOT_EXACT = "A resume of this run will not be exact"


def on(family, *options):
    return " ".join(
        [f"env=tests.batches:{family} env.max_episode_steps=null env.num_envs=4", *options]
    )


def collected(algo, options, chunks):
    """The chunks of a run without updates, joined; the step count; and the `train/` metrics."""
    with built(small(algo, options)) as parts:
        clock, collector = parts.learner.clock, parts.collector
        found = [snapshot(collector.collect(clock)) for _ in range(chunks)]
        joined = {k.replace("/policy", ""): np.concatenate([c[k] for c in found]) for k in found[0]}
        return joined, clock.step, collector.report()


def assert_true_transitions(steps):
    env, episode, step = np.moveaxis(steps["obs"], -1, 0)
    assert np.array_equal(steps["next_obs"], steps["obs"] + [0, 0, 1])
    assert np.array_equal(env, np.broadcast_to(np.arange(env.shape[1]), env.shape))
    assert np.allclose(steps["reward"], 10 * (step + 1) + steps["action"][..., 0])
    is_last = step + 1 == batches.length(env, episode)
    assert np.array_equal(steps["terminated"], is_last & (episode % 2 == 0))
    return is_last, episode, step


@pytest.mark.parametrize("family", FAMILIES)
def test_replay_gets_every_transition_once_and_no_other(family):
    steps, count, _ = collected("dqn", on(family), 60)
    is_last, episode, step = assert_true_transitions(steps)
    assert count == step.size == 240
    assert np.array_equal(steps["truncated"], is_last & (episode % 2 == 1))
    assert np.array_equal(steps["first"], step == 0)
    assert not step[0].any()
    assert np.array_equal(step[1:], np.where(is_last, 0, step + 1)[:-1])
    assert np.array_equal(episode[1:], (episode + is_last)[:-1])


def test_a_rollout_has_only_steps_of_its_own_policy_when_resets_take_a_step():
    with built(small("ppo", on("Counting"))) as parts:
        env = parts.envs._simulator.env
        for _ in range(8):
            before = env.obs.copy()
            chunk = parts.collector.collect(parts.learner.clock)
            is_last, episode, step = assert_true_transitions(chunk)
            assert np.array_equal(chunk["truncated"], is_last & (episode % 2 == 1))
            assert np.array_equal(step[1:], np.where(is_last, 0, step + 1)[:-1])
            has_ended = before[:, 2] == batches.length(before[:, 0], before[:, 1])
            assert np.array_equal(step[0], np.where(has_ended, 0, before[:, 2]))
        assert parts.learner.clock.step == 8 * 10 * 4


def test_an_env_that_gets_far_ahead_is_cut_as_by_a_time_limit(monkeypatch):
    monkeypatch.setattr(transition_queue, "_MOST_WAITING", 3)
    steps, _, _ = collected("dqn", on("Counting"), 200)
    is_last, _, _ = assert_true_transitions(steps)
    follows = (steps["obs"][1:] == steps["next_obs"][:-1]).all(-1)
    ends = (steps["terminated"] | steps["truncated"])[:-1]
    assert (ends & ~is_last[:-1]).any()
    assert (follows | ends).all()
    assert np.array_equal(steps["first"][1:], ends)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.extended
def test_frames_masks_and_metrics_follow_each_episode(family, capsys):
    has_masks = family != "Isaac"
    options = "env.frame_stack=3 env.observe_last_step=true log.info=[counts] env.num_envs=3"
    steps, _, row = collected("dqn", on(family, options, f"env.kwargs.masks={has_masks}"), 24)
    for prefix in ("", "next_"):
        stack = steps[f"{prefix}obs"]
        step = stack[..., -1, 2]
        assert np.array_equal(stack[..., 2], (step[..., None] - [2, 1, 0]).clip(0))
        assert (stack[..., 1] == stack[..., :1, 1]).all()
        if has_masks:
            is_needed = ~steps["terminated"] | (prefix == "")
            masks = steps[f"{prefix}obs/@mask"], batches.allowed(step)
            assert np.array_equal(masks[0][is_needed], masks[1][is_needed])
    last_step = np.concatenate([steps["action"] == np.arange(3), steps["reward"][..., None]], -1)
    assert np.array_equal(steps["next_obs/@last_step"], last_step)
    assert np.array_equal(steps["obs/@last_step"].any(-1), ~steps["first"])
    assert row["train/final_info/counts.step"] == row["train/length"]
    if family in (FAMILIES[0], "wrapped_sync"):
        return  # The metrics also have the steps that are still waiting.
    ends = steps["terminated"] | steps["truncated"]
    lengths = steps["next_obs"][..., -1, 2][ends]
    assert row["train/episodes"] == ends.sum()
    assert row["train/length"] == pytest.approx(lengths.mean())
    assert row["train/success"] == pytest.approx(steps["terminated"].sum() / ends.sum())
    assert row["train/info/counts.step"] == pytest.approx(steps["next_obs"][..., -1, 2].mean())
    assert row["train/info_sum/counts.step"] == pytest.approx((lengths * (lengths + 1)).mean() / 2)


@pytest.mark.parametrize("algo", ["dqn", "sac"])
@pytest.mark.extended
def test_a_sync_vector_env_trains_exactly_as_single_copies_do(algo):
    name = "CartPole-v1" if algo == "dqn" else "Pendulum-v1"
    options = "env.frame_stack=2 env.observe_last_step=true eval.every=0"
    ours = train(algo, options, f"env=tests.batches:registered env.kwargs.name={name}")
    theirs = train(algo, options, f"env={name}", folder="copies")
    assert_identical(helpers.saved(ours)["agent"], helpers.saved(theirs)["agent"])
    for key in ("train/return", "train/length", "train/episodes"):
        assert column(ours, key) == pytest.approx(column(theirs, key))


EXACT = [on(f"Saved env.kwargs.mode={mode}") for mode in MODES]
EXACT += ["env=tests.batches:registered", "env=tests.batches:registered env.kwargs.mode=async"]
EXACT += ["env=CartPole env.backend=native", "env=CartPole env.backend=envpool"]
EXACT += ["env=TensorCartPole", on("Tensors env.kwargs.masks=true"), on("Alone")]


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
@pytest.mark.parametrize("env", EXACT)
@pytest.mark.extended
def test_a_backend_that_claims_it_resumes_exactly(env, algo, capsys):
    options = env, "log.every=20 env.frame_stack=2"
    train(algo, *options, stop_at=60)
    resume("run", stop_at=140)
    assert_same_run(resume("run").path, train(algo, *options, folder="unbroken").path)
    assert " exact" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("family", "reason"),
    [
        ("Counting", "it has no state_dict"),
        ("HalfSaved", "its state_dict does not restore its envs"),
        ("sb3", "it has no state_dict"),
        ("Isaac", "it has no state_dict"),
    ],
)
@pytest.mark.extended
def test_another_says_so_at_the_start_and_begins_new_episodes(family, reason, capsys):
    train("dqn", on(family), "buffer.capacity=1000", stop_at=100)
    said = " ".join(capsys.readouterr().err.split())
    assert NOT_EXACT in said
    assert reason in said
    assert resume("run").status == "finished"
    assert "The resume is not exact" in capsys.readouterr().err


def test_a_replay_that_comes_out_differently_is_announced(capsys):
    train("dqn", on("sync"), stop_at=100)  # Its episodes depend on their number, not their seed.
    assert NOT_EXACT not in capsys.readouterr().err
    resume("run")
    assert "the same seeds and actions gave other episodes" in " ".join(
        capsys.readouterr().err.split()
    )


@pytest.mark.parametrize("env", ["Saved", "Tensors"])
@pytest.mark.parametrize("algo", helpers.tiered(extended=("r2d1", "acer", "cem", "td7", "diayn")))
def test_every_recipe_trains_resumes_and_evaluates(algo, env):
    options = on(env, f"env.kwargs.continuous={helpers.takes(algo, 'bounded')}")
    if "atc" in helpers.defaults(algo)["addon"]:
        pytest.skip("it needs images")
    train(algo, options, stop_at=100)
    run = resume("run")
    assert_same_run(run.path, train(algo, options, folder="unbroken").path)
    assert rlx.evaluate(run)["return_mean"] == column(run, "eval/return")[-1]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.extended
def test_evaluation_counts_the_first_episode_of_each_env(family):
    run = train("dqn", on(family), "steps=40 env.num_envs=5 eval.episodes=5 log.info=[counts.step]")
    scores = rlx.evaluate(run)
    assert scores["lengths"] == [batches.length(env, 0) for env in range(5)]
    for total, steps in zip(scores["returns"], scores["lengths"], strict=True):
        assert 0 <= total - 5 * steps * (steps + 1) <= 2 * steps
    assert scores["success"] == 1
    assert column(run, "eval/final_info/counts.step") == [np.mean(scores["lengths"])]
    assert rlx.evaluate(run, max_steps=3)["lengths"] == [2, 3, 3, 2, 3]


@pytest.mark.extended
def test_a_simulator_with_one_instance_evaluates_in_it_and_training_is_undisturbed(capsys):
    run = train("ppo", on("Alone"), "eval.every=40 eval.episodes=6")
    assert "evaluation uses the training env" in " ".join(capsys.readouterr().err.split())
    assert column(run, "eval/length") == [np.mean([2, 3, 4, 2, 2, 3])] * 6
    unevaluated = train("ppo", on("Alone"), "eval.every=0", folder="other")
    assert_identical(helpers.saved(run)["agent"], helpers.saved(unevaluated)["agent"])
    train("ppo", on("Alone env.kwargs.saves=false"), folder="cut")
    assert "Each evaluation cuts the training episodes short" in capsys.readouterr().err


@pytest.mark.extended
@pytest.mark.parametrize(
    "env", [on("Tensors env.kwargs.masks=true"), "env=CartPole env.backend=native"]
)
def test_video_demonstrations_and_export_work(env, cli):
    run = train("dqn", env, "steps=60 eval.video=true")
    assert list(Path(run).glob("videos/*.mp4"))
    assert cli("collect", "run", "episodes=3", "out=demos.npz")[0] == 0
    assert train("bc", env, "demos=demos.npz steps=20", folder="student").status == "finished"
    assert cli("export", "run")[0] == 0


class Raise:
    def on_log(self, run, row):
        run.envs.set_attr("weight", 1.0 + (row["step"] >= 120))


@pytest.mark.parametrize("family", ["Saved", "Tensors"])
@pytest.mark.extended
def test_schedules_and_callbacks_reach_the_env_and_survive_a_resume(family):
    options = on(family, "env.schedules.bonus=linear:0:1000:100%")
    options += f" callbacks=[{__name__}:Raise]" * (family == "Tensors")
    train("dqn", options, stop_at=130)
    run = resume("run")
    assert_same_run(run.path, train("dqn", options, folder="unbroken").path)
    assert column(run, "train/return")[-1] > 2000
    assert max(column(run, "eval/return")) < 200


class Shelf(gym.Env):
    """A single env, to which `num_envs` means something else."""

    observation_space, action_space = batches.OBSERVATIONS, gym.spaces.Discrete(2)

    def __init__(self, num_envs=7):
        assert num_envs != 3
        self.num_envs = num_envs

    def reset(self, *, seed=None, options=None):
        return np.zeros(3), {}

    def step(self, action):
        return np.zeros(3), self.num_envs, True, False, {}


@pytest.mark.parametrize(
    ("options", "paid"), [("", 7), ("env.num_envs=3", 7), ("env.kwargs.num_envs=5", 5)]
)
@pytest.mark.extended
def test_a_single_env_with_that_parameter_is_made_as_before(options, paid):
    run = train("dqn", f"env={__name__}:Shelf steps=60", options)
    assert {*column(run, "train/return"), *column(run, "eval/return")} == {paid}


def faulty(num_envs, fault):
    env = batches.Counting(num_envs + (fault == "count"), "SameStep")
    step = env.step
    if fault == "no mode":
        env.metadata = {}
    if fault == "wrong mode":
        env.metadata = {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}
    if fault == "ignores mask":
        env = batches.Counting(num_envs)
        env.metadata = {"autoreset_mode": gym.vector.AutoresetMode.DISABLED}
    if fault == "never resets":
        env.metadata, flags = {"autoreset_mode": "NextStep"}, np.ones(num_envs, bool)
        env.step = lambda action: (env.obs, 0 * flags, flags, flags, {})
    if fault in ("same array", "same rows"):
        final = {"final_obs": env.obs if fault == "same array" else list(env.obs)}
        env.step = lambda action: (*step(action)[:4], final)
    if fault == "nan":
        env.step = lambda action: (np.full((num_envs, 3), np.nan), *step(action)[1:])
    if fault == "one reward":
        env.step = lambda action: ((result := step(action))[0], 1.0, *result[2:])
    return gym.wrappers.vector.NormalizeReward(env) if fault == "normalized" else env


def sizeless():
    return batches.Counting(2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (on("Isaac env.kwargs.final_obs=false"), "compute_final_obs=True"),
        (on("sb3 env.kwargs.normalized=true"), "VecNormalize keeps statistics"),
        (on("asynchronous env.kwargs.shared_memory=false"), "resets an env again"),
        (on("Counting env.kwargs.num_envs=2"), "not env.kwargs.num_envs"),
        (on("Counting env.workers=2"), "env.workers is for copies of a single env"),
        (on("Counting env.action_repeat=2"), "env.action_repeat is for copies"),
        (on("Counting", "env.max_episode_steps=9"), "Give it a parameter max_episode_steps"),
        (on("Counting env.wrappers=[gymnasium.wrappers:ClipAction]"), "wraps a single env"),
        (on("Counting env.action_mask=true"), "gives no mask"),
        (on("Counting log.info=[note]"), "must be a single number"),
        (on("sync env.schedules.index=1"), "cannot reach the envs"),
        (on("Counting env.backend=native"), "needs a registered id"),
        ("env=Acrobot env.backend=native", "has no vector env of its own"),
        ("env=CartPol env.backend=envpool", "Did you mean"),
        ("env=CartPole env.backend=envpool env.kwargs.seed=1", "rlx decides it"),
        ("env=CartPole env.backend=envpool env.kwargs.num_thread=1", "num_threads"),
        (f"env={__name__}:sizeless", "Give it a parameter num_envs"),
    ],
)
@pytest.mark.extended
def test_what_cannot_work_is_refused(options, message):
    with pytest.raises(rlx.UsageError, match=message):
        train("dqn", options)


@pytest.mark.parametrize(
    ("fault", "kind", "message"),
    [
        ("count", rlx.UsageError, "num_envs=4, and has 5 envs"),
        ("no mode", rlx.UsageError, "does not say when it resets"),
        ("wrong mode", rlx.UsageError, "resets within a step"),
        ("never resets", rlx.UsageError, "if never, DISABLED"),
        ("same array", rlx.UsageError, "must put a copy"),
        ("same rows", rlx.UsageError, "must put a copy"),
        ("ignores mask", rlx.UsageError, "outside the mask"),
        ("normalized", rlx.UsageError, "NormalizeReward keeps statistics"),
        ("one reward", rlx.UsageError, r"reward has shape \(\)"),
        ("nan", rlx.RunError, "In env 0 of .* observation holds NaN"),
    ],
)
@pytest.mark.extended
def test_an_env_that_breaks_its_contract_stops_the_run(fault, kind, message):
    arguments = small("dqn", on("", f"env={__name__}:faulty"))
    with pytest.raises(kind, match=message):
        rlx.train(*arguments, {"env.kwargs.fault": fault})


class Clock(gym.Env):
    """Its image shows its step, and each step pays 1."""

    observation_space = gym.spaces.Box(0, 255, (1, 16, 16), np.uint8)
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros((1, 16, 16), np.uint8), {}

    def step(self, action):
        self.steps += 1
        return np.full((1, 16, 16), self.steps, np.uint8), 1, False, self.steps == self.length, {}


def uneven(num_envs):
    """The second env gets ahead of the first, whose every other step is a reset."""
    copies = [lambda length=length: Clock(length) for length in (1, 11)[:num_envs]]
    return gym.vector.VectorWrapper(gym.vector.SyncVectorEnv(copies))


UNEVEN = f"env={__name__}:uneven env.max_episode_steps=null env.num_envs=2 eval.every=0"


@pytest.mark.extended
def test_td7_assesses_whole_episodes_where_replay_gets_cut_ones(monkeypatch):
    returns = set()
    monkeypatch.setattr(transition_queue, "_MOST_WAITING", 2)
    monkeypatch.setattr(WorstEpisode, "_count_episode", lambda _, value: returns.add(value))
    train("td7", UNEVEN, "env.images=none algo.assessment_starts=0 algo.assessment_episodes=9")
    assert returns == {1, 11}


@pytest.mark.extended
def test_an_addon_reads_true_frame_stacks_from_a_rollout_with_gaps():
    options = "env.frame_stack=3 model=pixels addon=atc algo.rollout_steps=4 algo.batch_size=4"
    with built(small("ppo", UNEVEN, options)) as parts:
        for _ in range(6):
            chunk = parts.collector.collect(parts.learner.clock)
            parts.learner.buffer.add(chunk)
            stacks = parts.learner.buffer.sampler().fields(np.arange(8))["obs"]
            assert np.array_equal(stacks.reshape(chunk["obs"].shape), chunk["obs"])


class Forgetful(batches.Counting):
    """Its `reset` does not seed `np_random`."""

    def step(self, action):
        self.bonus = self.np_random.random()
        return super().step(action)


@pytest.mark.extended
def test_np_random_is_seeded_even_if_reset_forgets_to():
    runs = [train("dqn", on("", f"env={__name__}:Forgetful steps=60"), folder=f) for f in "ab"]
    assert_same_run(runs[0].path, runs[1].path)
