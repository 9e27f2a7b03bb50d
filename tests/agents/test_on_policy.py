"""A2C, the KL rule, ACER and the option-critic, against cases worked by hand or in stock torch."""

import math

import numpy as np
import pytest
import torch
from torch import distributions
from torch.testing import assert_close

import rlx
from rlx.core.batch import Rollout
from rlx.ops.returns import retrace
from rlx.ops.surrogates import project_to_trust_region
from tests.agents.test_updates import assert_same_networks, descend, make, polyak
from tests.helpers import built, small, train

DISCRETE = "env.kwargs.action=discrete"


def rollout_of(action, **more):
    """Four steps of two envs. The first terminates at step 1, and the second is cut at step 2."""
    obs, next_obs = torch.randn(2, 4, 2, 3)
    terminated, truncated, first = torch.zeros(3, 4, 2, dtype=torch.bool)
    terminated[1, 0] = first[2, 0] = truncated[2, 1] = first[3, 1] = True
    next_obs[:-1][~first[1:]] = obs[1:][~first[1:]]
    return Rollout(obs, action, torch.randn(4, 2), next_obs, terminated, truncated, first, **more)


def n_step_returns(rollout, next_value, gamma=0.9):
    returns = rollout.reward + gamma * ~rollout.terminated * next_value
    for t in (2, 1, 0):
        goes_on = ~rollout.first[t + 1]
        returns[t, goes_on] = (rollout.reward[t] + gamma * returns[t + 1])[goes_on]
    return returns.detach()


@pytest.mark.parametrize("shared", [False, True])
def test_a2c(shared):
    options = "algo.rollout_steps=4 algo.gamma=0.9 algo.entropy_coef=0.3 algo.value_coef=0.25"
    agent, twin = make("a2c", f"{options} algo.share_layers={shared} algo.orthogonal_init=false")
    rollout, actor, critic = rollout_of(torch.randn(4, 2, 2)), twin.policy, twin.critic.network
    agent.update(rollout)

    def value(obs):
        return critic(actor.network.encoder(obs) if shared else obs)[..., 0]

    error = n_step_returns(rollout, value(rollout.next_obs)) - value(rollout.obs)
    pi = distributions.Normal(actor.network(rollout.obs), actor.product.spread.exp())
    gain = pi.log_prob(rollout.action).sum(-1) * error.detach() + 0.3 * pi.entropy().sum(-1)
    loss = (0.25 if shared else 1) * error.square().mean() - gain.mean()
    descend([*actor.parameters(), *critic.parameters()], loss)
    assert_same_networks(agent, twin)
    assert agent.updates == 1


@pytest.mark.parametrize(
    ("form", "at_zero"), [("exp", 1), ("softplus", math.log(2)), ("sigmoid", 0.1 + 1.9 / 2)]
)
def test_each_std_form_starts_at_the_initial_value(form, at_zero):
    policy = make("ppo", f"algo.std_form={form} algo.initial_std=0.3 algo.std_range=[0.1,2]")[
        0
    ].policy
    assert_close(policy.distribution(torch.zeros(1, 3)).log_std.exp(), torch.full((1, 2), 0.3))
    policy.product.spread.data.zero_()
    assert policy.distribution(torch.zeros(1, 3)).log_std.exp()[0, 0].item() == pytest.approx(
        at_zero
    )


def test_layer_norm_comes_between_each_linear_layer_and_its_activation():
    encoder = make("ppo", "model.layer_norm=true")[0].policy.network.encoder
    assert [type(layer).__name__ for layer in encoder] == ["Linear", "LayerNorm", "Tanh"]


def test_the_kl_of_a_hybrid_action_is_the_sum_of_torchs():
    head = make("ppo_kl", "env.kwargs.action=hybrid")[0].policy.product
    outputs = torch.randn(2, 5, 6)
    old = head(outputs[0], None).flat()
    head.spread.data += torch.tensor([0.3, -0.2])
    normals = [
        distributions.Normal(o[:, :2], s)
        for o, s in zip(outputs, (1, head.spread.exp()), strict=True)
    ]
    choices = [distributions.Categorical(logits=o[:, 2:]) for o in outputs]
    expected = distributions.kl_divergence(*normals).sum(1) + distributions.kl_divergence(*choices)
    assert_close(head(outputs[1], None).kl_from(old), expected)


@pytest.mark.parametrize(
    ("kl", "weight"), [(0.0131, 0.3), (0.0129, 0.2), (0.0071, 0.2), (0.0069, 0.2 / 1.5)]
)
def test_the_kl_weight_moves_outside_its_band(kl, weight):
    agent, _ = make("ppo_kl")
    agent.adapt_kl_coef(torch.tensor(kl))
    assert agent.state_dict()["kl_coef"].item() == pytest.approx(weight)


@pytest.mark.parametrize(
    ("shift", "penalty"), [(0.1, 0.2 * 0.01), (0.2, 0.2 * 0.04 + 1000 * 0.02**2)]
)
def test_the_kl_penalty_is_hinged_at_twice_the_target(shift, penalty):
    agent, _ = make("ppo_kl", "algo.rollout_steps=4")
    samples = agent.compute_advantages(rollout_of(torch.randn(4, 2, 2)))
    agent.policy.network.head.bias.data += shift  # KL is shift^2 / 2 in each of two dimensions.
    loss, _ = agent.policy_loss(
        agent.evaluate(samples)[0], samples._replace(advantage=torch.zeros(8))
    )
    assert loss.item() == pytest.approx(penalty, rel=1e-3)


@pytest.mark.parametrize(("target", "epochs"), [(100, 5), (1e-9, 1)])
def test_epochs_stop_past_four_times_the_target(target, epochs):
    with built(small("ppo_kl", f"algo.target_kl={target} algo.epochs=5")) as parts:
        parts.learner.run_iteration()
    assert parts.learner.agent.updates == 3 * epochs


@pytest.mark.parametrize(
    ("lr", "kl", "expected"),
    [
        (3e-3, 0.021, 2e-3),
        (3e-3, 0.019, 3e-3),
        (3e-3, 0.0051, 3e-3),
        (3e-3, 0.0049, 4.5e-3),
        (9e-3, 0, 1e-2),
        (1.2e-5, 1, 1e-5),
        (1e-6, 1, 1e-6),
        (0.1, 0, 0.1),
    ],
)
def test_the_learning_rate_adapts_to_the_exact_kl(lr, kl, expected):
    agent, _ = make("ppo_parallel", f"algo.rollout_steps=4 algo.lr={lr}")
    samples = agent.compute_advantages(rollout_of(torch.randn(4, 2, 2)))
    agent.policy.network.head.bias.data += kl**0.5  # KL is shift^2 / 2 in each of two dimensions.
    agent.policy_loss(agent.evaluate(samples)[0], samples)
    rates = agent.rates.report()
    assert (rates["rate/actor_lr"], rates["rate/critic_lr"]) == pytest.approx((expected, expected))


def test_an_adaptive_learning_rate_takes_no_schedule():
    with pytest.raises(rlx.UsageError, match="takes no schedule"):
        make("ppo_parallel", "algo.lr=linear:1e-3:0")


def test_retrace_by_hand():
    def column(*values):
        return torch.tensor(values)[:, None]

    reward, q, next_value = column(1.0, 2, 3, 4), column(5.0, 6, 7, 8), column(10.0, 20, 30, 40)
    ratio, first = column(9, 0.5, 3, 1), column(True, False, False, True)
    # Step 3 bootstraps from the state after the segment. Step 2 ends at a time limit: 3 + 15.
    # Step 1: 2 + (20 + min(1, 3) (18 - 7)) / 2. Step 0: 1 + (10 + 0.5 (17.5 - 6)) / 2.
    targets = retrace(reward, torch.full((4, 1), 0.5), q, next_value, ratio, first)
    assert targets[:, 0].tolist() == [8.875, 17.5, 18, 24]


def test_the_trust_region_by_hand():
    ascent, k = torch.tensor([[-4.0, 1], [1, 1]]), torch.tensor([[-2.0, -1], [-2, -1]])
    # k.g is 7 and -3, so the first loses (7 - 1) / 5 of k, and the second nothing.
    assert_close(project_to_trust_region(ascent, k, 1), torch.tensor([[-1.6, 2.2], [1, 1]]))


def test_acer():
    options = "algo.gamma=0.9 algo.truncation=1.2 algo.trust_region=0.1 algo.entropy_coef=0.3"
    agent, twin = make("acer", f"{DISCRETE} {options} algo.tau=0.25")
    behaviour = torch.randn(4, 2, 3).softmax(-1)
    rollout = rollout_of(torch.randint(3, (4, 2, 1)).float(), next_carry=behaviour)
    agent.update(rollout)

    actor_loss = critic_loss = projected = 0
    for env in range(2):
        onward = 0
        for t in (3, 2, 1, 0):
            obs, after, a = (
                rollout.obs[t, [env]],
                rollout.next_obs[t, [env]],
                int(rollout.action[t, env]),
            )
            pi, q = twin.policy.network(obs)[0].softmax(0), twin.critic(obs)[0]
            following = twin.policy.network(after)[0].softmax(0) @ twin.critic(after)[0] + onward
            target = (
                rollout.reward[t, env] + 0.9 * ~rollout.terminated[t, env] * following
            ).detach()
            p, fixed_q = pi.detach().requires_grad_(), q.detach()
            rho, value = p.detach() / behaviour[t, env], p.detach() @ fixed_q
            onward = 0 if rollout.first[t, env] else min(1, rho[a]) * (target - fixed_q[a])
            gain = min(1.2, rho[a]) * p[a].log() * (target - value) - 0.3 * p @ p.log()
            gain += (p.detach() * (1 - 1.2 / rho).relu() * (fixed_q - value)) @ p.log()
            (g,), k = (
                torch.autograd.grad(gain, p),
                -twin.target_average(obs)[0].softmax(0) / p.detach(),
            )
            projected += k @ g > 0.1
            actor_loss -= pi @ (g - max(0, (k @ g - 0.1) / (k @ k)) * k) / 8
            critic_loss += (q[a] - target) ** 2 / 8
    descend(twin.policy.parameters(), actor_loss)
    descend(twin.critic.parameters(), critic_loss)
    polyak(twin.target_average, twin.policy.network, 0.25)
    assert_same_networks(agent, twin)
    assert projected > 0


def test_acer_replays_stretches_of_one_env_with_the_probabilities_that_played_them():
    options = "env=tests.toys:Spaces algo.replay_starts=40 algo.replay_ratio=3 buffer.capacity=50"
    with built(small("acer", DISCRETE, options)) as parts:
        learner, counts = parts.learner, []
        for _ in range(4):
            chunk = learner.collector.collect(learner.clock)
            learner.buffer.add(chunk)
            counts.append(len(rollouts := list(learner.buffer.batches_due())))
            assert np.array_equal(rollouts[0].obs, chunk["obs"])
    assert counts == [1, 4, 4, 4]
    for rollout in rollouts:
        goes_on = ~rollout.first[1:]
        assert torch.equal(rollout.obs[1:][goes_on], rollout.next_obs[:-1][goes_on])
        assert_close(rollout.next_carry, learner.agent.policy.log_probs(rollout.obs).exp())


def constant_options(options=""):
    """Everywhere Q is (2, 6); the two are chosen 3:1, and end with chances 1/2 and 1/4."""
    settings = f"{DISCRETE} model.hidden=[] algo.options=2 algo.gamma=0.5 algo.rollout_steps=4"
    agent, _ = make("option_critic", f"{settings} algo.gae_lambda=0 {options}")
    for head in (agent.policy.network.head, agent.critic.head):
        head.weight.data.zero_()
    agent.critic.head.bias.data = torch.tensor([2.0, 6])
    agent.policy.network.head.bias.data.view(2, 5)[:, :2] = torch.tensor([[3, 1], [1, 1 / 3]]).log()
    return agent


def played_options():
    """Env 0 runs option 0, and env 1 option 1."""
    rollout, running = rollout_of(torch.zeros(4, 2, 1)), torch.eye(2).expand(4, 2, 2)
    next_carry = torch.cat([running, running * ~rollout.first[..., None]], -1)
    return rollout._replace(reward=torch.ones(4, 2), next_carry=next_carry)


def test_option_critic_targets_by_hand():
    samples = constant_options().compute_advantages(played_options())
    # V = 3. On arrival option 0 is worth (2 + 3) / 2, and option 1 is worth 0.75 * 6 + 0.25 * 3.
    assert samples.target.tolist() == pytest.approx([2.25, 3.625, 1, 3.625, *[2.25, 3.625] * 2])
    assert_close(samples.option_advantage, torch.tensor([-1.0, 3]).expand(8, 2))


def test_terminations_and_the_choice_of_options_follow_their_advantages():
    agent = constant_options("algo.inner=a2c algo.deliberation_cost=0.5 algo.option_entropy_coef=0")
    bias = agent.policy.network.head.bias
    before = bias.detach().clone()
    agent.update(played_options())
    choosing, ending = ((bias - before).view(2, 5)[:, :2] / 0.1).T.tolist()
    assert choosing == pytest.approx([0.75 * -1, 0.25 * 3], rel=1e-4)
    # Each led to 3 of the 8 steps, as 2 begin episodes. The slope of a sigmoid is b (1 - b).
    assert ending == pytest.approx(
        [-3 / 8 * 0.25 * (-1 + 0.5), -3 / 8 * 0.1875 * (3 + 0.5)], rel=1e-4
    )


def test_options_switch_as_their_terminations_say():
    agent = constant_options()
    carry = torch.tensor([[0.0, 0, 0, 0], [1, 0, 0, 0], [0, 1, 0, 0]]).repeat_interleave(4000, 0)
    _, after = agent.act(torch.zeros(12_000, 3), carry)
    assert torch.equal(after[:, 2:], carry[:, :2])
    shares = after[:, 1].view(3, -1).mean(1)
    assert shares.tolist() == pytest.approx([0.25, 0.5 * 0.25, 0.75 + 0.25 * 0.25], abs=0.02)


@pytest.mark.parametrize(
    ("algo", "options", "message"),
    [
        ("ppo", "algo.share_layers=true algo.critic_lr=1", "critic_lr has no effect"),
        ("ppo", "algo.std_form=sigmoid algo.initial_std=3", "inside std_range"),
        ("a2c", "algo.epochs=2", "There is no key algo.epochs with algo=a2c"),
        ("acer", "buffer=rollout buffer.capacity=", "acer cannot learn from a RolloutBuffer"),
        ("option_critic", "model=gru", "takes no recurrent model"),
    ],
)
def test_what_cannot_work_is_refused(algo, options, message):
    with pytest.raises(rlx.UsageError, match=message):
        train(algo, options)
