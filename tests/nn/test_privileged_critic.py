"""`model.actor_obs` and `model.critic_obs`."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict

import rlx
from rlx.builders.agents import agent_class
from rlx.compiler import backends
from tests.helpers import assert_same_run, defaults, record, resume, takes, tiered, train

extended = pytest.mark.extended
ACTOR, CRITIC = {"camera", "inner", "z"}, {"camera", "counts", "pair", "z"}
KEYS = f"model.actor_obs=[{','.join(sorted(ACTOR))}] model.critic_obs=[{','.join(sorted(CRITIC))}]"
STATE = "model.actor_obs=state model.critic_obs=[state,privileged_state]"


def everything(algo):
    action = "box" if takes(algo, "bounded") else "discrete"
    return f"env=tests.toys:Spaces env.kwargs={{obs:everything,action:{action}}} steps=80"


def keys_that_matter(policy, function):
    space, found = policy.observation_space, set()
    space.seed(0)
    for key in [*space.keys()] * 3:
        obs = space.sample()
        if not np.array_equal(function(obs), function(obs | {key: space[key].sample()})):
            found.add(key)
        policy.reset()
    return found


def assert_each_sees_its_own(policy, actor=ACTOR, critic=CRITIC):
    def acting(obs):
        policy.reset()
        is_discrete = isinstance(policy.action_space, gym.spaces.Discrete)
        return policy.log_prob(obs, 0, **skill) if is_discrete else policy.act(obs, **skill)

    def judging(obs):
        is_q = type(policy.agent).q_values is not rlx.agents.Agent.q_values
        return policy.q_values(obs, action, **skill) if is_q else policy.value(obs, **skill)

    action, skill = policy.action_space.sample(), {"skill": 0} if policy.skills else {}
    assert keys_that_matter(policy, acting) == actor
    assert keys_that_matter(policy, judging) == critic


@pytest.mark.parametrize("algo", tiered("ppo", "sac", extended=("td3", "td7", "dqn", "sac_gmm")))
def test_each_network_sees_its_keys_and_no_others(algo):
    if not agent_class(defaults(algo)["algo"]).supports_privileged_critic or algo == "sac_gmm":
        with pytest.raises(rlx.UsageError, match=r"takes no model\.actor_obs|mixture"):
            train(algo, everything(algo), KEYS)
        return
    policy = rlx.load(train(algo, everything(algo), KEYS, "model.normalize_obs=true"))
    # TD7's critics also take the actor's embedding.
    assert_each_sees_its_own(policy, critic=CRITIC | ACTOR if algo == "td7" else CRITIC)


@extended
@pytest.mark.parametrize(
    ("algo", "options", "critic"),
    [
        ("ppo", "model=gru env.observe_last_step=true", CRITIC),
        ("ppo", "env.frame_stack=2 model.critic_hidden=[5]", CRITIC),
        ("sac", "model.vision.shared=false algo.critic_layer_norm=true", {"pair"}),
        ("sac", "model.extractor={_target_:torch.nn:Linear,out_features:9}", CRITIC),
    ],
)
def test_it_works_with_the_other_model_keys(algo, options, critic):
    own = f"model.critic_obs=[{','.join(critic)}]"
    policy = rlx.load(train(algo, everything(algo), KEYS, own, options))
    assert_each_sees_its_own(policy, critic=critic)


class Lottery(gym.Env):
    """The reward is in the privileged state, and episodes last one step."""

    observation_space = Dict(state=Box(-1, 1, (1,)), privileged_state=Box(-1, 1, (1,)))
    action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = {key: self.np_random.uniform(-1, 1, 1) for key in self.observation_space}
        return self.obs, {}

    def step(self, action):
        return self.obs, self.obs["privileged_state"][0], True, False, {}


@pytest.fixture
def lottery(monkeypatch):
    monkeypatch.setattr("tests.toys.Lottery", Lottery, raising=False)
    return "env=tests.toys:Lottery"


@extended
@pytest.mark.parametrize("algo", ["ppo", "td3"])
@pytest.mark.parametrize(("options", "gap"), [("", 1), ("model.critic_obs=state", 0)])
def test_a_privileged_critic_learns_what_the_actor_cannot_see(algo, options, gap, lottery):
    policy = rlx.load(train(algo, lottery, STATE, options, "steps=1000 algo.lr=linear:0.02:0"))
    high, low = (policy.value({"state": [0], "privileged_state": [x]}) for x in (0.5, -0.5))
    assert high - low == pytest.approx(gap, abs=0.1)


@extended
@pytest.mark.parametrize("algo", ["ppo_parallel", "sac"])
def test_it_traces_and_resumes(algo, lottery, monkeypatch):
    monkeypatch.setattr(backends, "cpp", backends.interpret)
    monkeypatch.setattr(backends, "has_cpp_compiler", lambda: True)
    train(algo, lottery, STATE, "compile=true", stop_at=100)
    assert_same_run(resume("run").path, train(algo, lottery, STATE, folder="eager").path)
    assert (record("run")["compile"], record("run")["eager_steps"]) == (True, [])


@pytest.mark.parametrize(
    "kind", [pytest.param("pt2", marks=extended), pytest.param("onnx", marks=pytest.mark.slow)]
)
def test_a_loaded_or_exported_policy_needs_only_the_actors_keys(kind, cli):
    policy = rlx.load(train("sac", everything("sac"), KEYS))
    obs = policy.observation_space.sample()
    own = {key: obs[key] for key in ACTOR}
    assert (policy.act(own) == policy.act(obs)).all()
    assert (policy.act_batch([own]) == policy.act(obs)).all()
    with pytest.raises(rlx.UsageError, match="counts"):
        policy.value(own)
    status, out, err = cli(f"export run out=policy.{kind}")
    inputs = {line.split()[1].rstrip(":") for line in out.splitlines() if "  input " in line}
    assert (status, inputs) == (0, {"obs/camera", "obs/inner/a", "obs/inner/b", "obs/z"}), err


@pytest.mark.parametrize(
    ("algo", "options", "message"),
    [
        ("ppo", "model.actor_obs=[camrea]", "no key 'camrea'. Did you mean 'camera'"),
        ("ppo", "model.critic_obs=[]", "at least one key"),
        ("ppo", "model.actor_obs=z algo.share_layers=true", "no layers of its own"),
        ("ppo", "model.actor_obs=z env.kwargs={obs:vector}", "this env's is not one"),
        ("sac", "model.critic_obs=z", "model.vision.shared=false"),
    ],
)
def test_keys_that_cannot_work_are_refused(algo, options, message):
    with pytest.raises(rlx.UsageError, match=message):
        train(algo, everything(algo), options)


def test_init_from_refuses_weights_that_saw_other_keys(lottery):
    train("ppo", lottery, STATE, "steps=20", folder="parent")
    with pytest.raises(rlx.UsageError, match=r"trained with model\.actor_obs=\[state\]"):
        train("ppo", lottery, STATE, "model.actor_obs=privileged_state init_from=parent")


@extended
def test_a_recurrent_critic_gives_no_value_after_steps_that_it_did_not_see():
    policy = rlx.load(train("ppo", everything("ppo"), KEYS, "model=gru"))
    obs = policy.observation_space.sample()
    policy.act({key: obs[key] for key in ACTOR})
    policy.act(obs)
    with pytest.raises(rlx.UsageError, match="only the actor's keys"):
        policy.value(obs)
    policy.reset()
    policy.act(obs)
    assert np.isfinite(policy.value(obs))


def slashes():
    space = Dict({key: Box(-9, 9, (3,)) for key in ("arm", "arm/force", "leg/angle")})
    return gym.wrappers.TransformObservation(
        gym.make("Pendulum-v1"), lambda obs: dict.fromkeys(space, obs), space
    )


def test_a_key_may_have_a_slash_in_it():
    run = train("ppo", f"env={__name__}:slashes model.actor_obs=[arm,leg/angle] steps=20")
    policy = rlx.load(run)
    assert keys_that_matter(policy, policy.act) == {"arm", "leg/angle"}
