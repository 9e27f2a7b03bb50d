"""Recurrent cores and their agents, against stock torch stepping through one sequence at a time."""

import math

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import rlx
from rlx.core.batch import Sequences
from rlx.ops.returns import rescale, unrescale
from tests.agents.test_updates import assert_same_networks, descend, make
from tests.helpers import built, small, train

DISCRETE = "env.kwargs.action=discrete model.core.width=4"


@pytest.mark.parametrize("kind", ["gru", "lstm"])
def test_a_core_is_torchs_cell_over_the_encoder_and_the_last_step(kind):
    core = make("r2d1", f"{DISCRETE} model={kind}")[0].policy.core
    stock = getattr(nn, f"{kind.upper()}Cell")(16 + 4, 4)
    own = core.entry.weight, core.loop.weight, core.entry.bias, core.loop.bias
    stock.load_state_dict(dict(zip(stock.state_dict(), own, strict=True)))
    features, state = torch.randn(5, 2, 3 + 4), torch.randn(2, core.state_size)
    first = torch.tensor([[0, 0], [0, 0], [0, 1], [0, 0], [1, 0]]).bool()
    outputs = core.unroll(features, state, first)
    for time, step in enumerate(features):
        state = state * ~first[time, :, None]
        inputs = torch.cat([core.encoder(step[:, :3]), step[:, 3:]], 1)
        after = (
            torch.cat(stock(inputs, state.chunk(2, 1)), 1)
            if kind == "lstm"
            else stock(inputs, state)
        )
        assert_close((outputs[time], core(step, state)[1]), (after[:, :4], after))
        state = after


def test_rescaling_has_the_papers_values_and_an_exact_inverse():
    values = torch.tensor([-8.0, 0, 0.01, 3, 99, 1e5])
    assert rescale(values)[[0, 1, 3, 4]].tolist() == pytest.approx([-2.008, 0, 1.003, 9.099])
    assert_close(unrescale(rescale(values)), values, rtol=1e-5, atol=1e-6)


def test_r2d1():
    agent, twin = make("r2d1", f"{DISCRETE} env.observe_last_step=false algo.burn_in=2")
    steps, burn_ins, ahead = [3, 2], [2, 1], torch.tensor([[2, 2], [3, 2], [4, 2]])
    batch = Sequences(
        obs=torch.randn(2 + 3 + 2, 2, 3),
        carry=torch.randn(2, 4),
        is_burn_in=torch.tensor([[True, False], [True, True]]),
        action=torch.randint(3, (3, 2, 1)).float(),
        reward=5 * torch.randn(3, 2),
        discount=torch.tensor([[0.81, 0.81], [0.81, 0.9], [0, 0.9]]),
        ahead=ahead,
        inside=torch.tensor([[True, True], [True, True], [True, False]]),
        weight=torch.tensor([0.3, 1]),
    )
    priorities = agent.update(batch)

    def q_values(core, network, index):
        state, found = batch.carry[[index]], []
        for time in range(2 - burn_ins[index], 7):
            output, state = core(batch.obs[time, [index]], state)
            state = state.detach() if time < 2 else state
            found.append(network(output, None, False)[0, :, 0])
        return found[burn_ins[index] :]

    def h(x):
        return math.copysign(math.sqrt(abs(x) + 1) - 1, x) + 1e-3 * x

    def h_inverse(y):
        root = (math.sqrt(1 + 4e-3 * (abs(y) + 1.001)) - 1) / 2e-3
        return math.copysign(root**2 - 1, y)

    loss, expected = 0, []
    for index, count in enumerate(steps):
        online = q_values(twin.policy.core, twin.policy.network, index)
        target, errors = q_values(twin.target_core.copy, twin.target.copy, index), []
        for time, later in enumerate(ahead[:count, index]):
            value = h_inverse(target[later][online[later].argmax()].item())
            goal = h(batch.reward[time, index].item() + batch.discount[time, index].item() * value)
            q = online[time][int(batch.action[time, index])]
            loss += batch.weight[index] * nn.functional.huber_loss(q, torch.tensor(goal)) / 5
            errors.append(abs(q.item() - goal))
        expected.append(0.9 * max(errors) + 0.1 * sum(errors) / count)
    descend(twin.policy.parameters(), loss)
    assert_same_networks(agent, twin)
    assert priorities.tolist() == pytest.approx(expected, rel=1e-4)


def test_the_last_action_and_its_raw_reward_are_shown_and_start_at_zero():
    options = "env=tests.games:Picky env.observe_last_step=true env.clip_reward=true"
    with built(small("ppo", options)) as parts:
        chunk = parts.collector.collect(parts.learner.clock)
    action, shown = chunk["action"][:, 0, 0].astype(int), chunk["next_obs/@last_step"][:, 0]
    assert shown.tolist() == [[*(float(a == i) for i in range(5)), a] for a in action]
    assert chunk["reward"][:, 0].tolist() == action.clip(0, 1).tolist()
    assert not chunk["obs/@last_step"][[0, 6]].any()


def test_stored_states_are_those_that_acted_so_a_fresh_network_replays_them():
    options = "algo.lr=0 algo.learning_starts=0 buffer.capacity=500 env.max_episode_steps=9"
    with built(small("r2d1", options)) as parts:
        agent, buffer = parts.learner.agent, parts.learner.buffer
        for _ in range(20):
            buffer.add(parts.collector.collect(parts.learner.clock))
        early, late = (buffer.batch(torch.tensor([2 * row]).numpy()) for row in (0, 6))
    states = []
    for batch in (early, late):
        features, core = agent.policy.features(batch.obs), agent.policy.core
        states.append(
            core.unroll(features[3:], core.burn_in(features[:3], batch.carry, batch.is_burn_in))
        )
    assert late.carry.abs().sum() > 0 == early.carry.abs().sum()
    assert_close(states[0][6], states[1][0])


@pytest.mark.parametrize("model", ["gru", "lstm"])
def test_recurrent_ppo_replays_its_rollout_exactly_across_episode_ends(model):
    options = f"model={model} algo.lr=0 algo.sequence_length=5 env.max_episode_steps=8"
    with built(small("ppo", options, "algo.orthogonal_init=false")) as parts:
        for _ in range(3):
            parts.learner.run_iteration()
        chunk = parts.collector.collect(parts.learner.clock)
        parts.learner.buffer.add(chunk)
        (rollout,) = parts.learner.buffer.batches_due()
    agent = parts.learner.agent
    samples = agent.compute_advantages(rollout)
    assert samples.first[1:].any()
    actor, critic = samples.carry[0].chunk(2, -1)
    inputs = agent.policy.core.unroll(samples.obs, actor, samples.first)
    assert_close(agent.policy.distribution(inputs).log_prob(samples.action), samples.log_prob)
    values = agent.critic.network(agent.critic.core.unroll(samples.obs, critic, samples.first))
    assert_close(values, samples.value)
    # Within an episode, the value that a step bootstraps from is the next step's own.
    agent.config = agent.config.model_copy(update={"gae_lambda": 0})
    step = agent.compute_advantages(rollout)
    following = (step.value_target[..., 0] - agent.minibatches.arrange(rollout.reward)) / 0.99
    goes_on = ~step.first[1:]
    assert_close(following[:-1][goes_on], step.value[1:, :, 0][goes_on], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("algo", "options", "message"),
    [
        ("dqn", "model=gru", "algo=dqn takes no recurrent model.*algo=r2d1"),
        ("sac", "model=lstm", "algo=sac takes no recurrent model"),
        ("r2d1", "model=mlp", "r2d1 needs model=gru or model=lstm"),
        ("r2d1", "buffer=her env=tests.toys:BitFlip", "her cannot combine with sequences"),
        ("dqn", "buffer=her env=tests.toys:BitFlip env.observe_last_step=true", "last_step"),
        ("r2d1", "algo.head=quantile", "rescale cannot combine with head=quantile"),
        ("r2d1", "buffer.capacity=6", "at least 8, to hold a sequence"),
        ("ppo", "model=gru algo.sequence_length=4", "multiple of algo.sequence_length"),
    ],
)
def test_what_cannot_combine_is_refused_by_name(algo, options, message):
    with pytest.raises(rlx.UsageError, match=message):
        train(algo, options)
