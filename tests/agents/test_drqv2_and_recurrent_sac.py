"""The updates of DrQ-v2 and of recurrent SAC."""

import torch
from torch.nn.functional import mse_loss

import rlx
from rlx.core.batch import Sequences
from tests.agents.updates import (
    agent_of,
    assert_loss,
    each_q,
    random_batch,
    squashed_sample,
    updated,
)
from tests.helpers import assert_identical, train


def test_drqv2_has_no_target_actor_and_passes_the_gradient_through_its_clipping():
    agent = agent_of("drqv2", "env=Swimmer algo.noise_std=2 algo.target_noise_clip=1.5")
    old, metrics = updated(agent, batch := random_batch(agent))
    assert set(old) == {"policy", "critic", "target_critic"}

    def noisy(obs):
        action = old["policy"](obs) + (2 * torch.randn(len(obs), 2)).clamp(-1.5, 1.5)
        assert (action.abs() > 1).any()
        return action - action.detach() + action.detach().clamp(-1, 1)

    action = noisy(batch.next_obs).detach()
    next_q = torch.min(*each_q(old["target_critic"].copy, batch.next_obs, action))
    y = batch.reward + batch.discount * next_q
    losses = [mse_loss(q, y) for q in each_q(old["critic"], batch.obs, batch.action)]
    assert_loss(metrics, "critic", sum(losses) / 2, old["critic"])
    loss = -torch.min(*each_q(agent.critic, batch.obs, noisy(batch.obs))).mean()
    assert_loss(metrics, "actor", loss, old["policy"])


def test_recurrent_sac_steps_each_core_from_its_own_state_and_ignores_padding():
    agent = agent_of("sac_recurrent", "env.observe_last_step=false algo.alpha=0.3 algo.burn_in=2")
    inside = torch.tensor([[1, 1], [1, 1], [1, 0], [1, 0]]).bool()  # [time, sequence]
    is_burn_in = torch.tensor([[1, 0], [1, 1]]).bool()
    obs, carry, action = torch.randn(7, 2, 3), torch.randn(2, 16), torch.rand(4, 2, 1)
    reward, discount, weight = torch.randn(4, 2), torch.rand(4, 2), torch.tensor([1, 0.5])
    ahead = torch.arange(1, 5)[:, None].expand(4, 2)
    batch = Sequences(obs, carry, is_burn_in, action, reward, discount, ahead, inside, weight)
    old, metrics = updated(agent, batch)

    def memories(core, state):
        """Step by step, as in acting."""
        with torch.no_grad():
            for time in range(2):
                state = torch.where(is_burn_in[time, :, None], core(obs[time], state)[1], state)
        outputs = []
        for own in obs[2:]:
            output, state = core(own, state)
            outputs.append(output)
        return torch.cat(outputs)

    actor, real = old["policy"], inside.flatten()
    actors, critics = memories(actor.core, carry[:, :8]), memories(old["critic_core"], carry[:, 8:])
    targets = memories(old["target_core"].copy, carry[:, 8:])
    next_action, log_prob = squashed_sample(*actor.network(actors[2:]).chunk(2, 1))
    next_value = torch.min(*each_q(old["target"].copy, targets[2:], next_action)) - 0.3 * log_prob
    y = (reward.flatten() + discount.flatten() * next_value).detach()
    errors = (
        sum((q - y) ** 2 for q in each_q(old["critic"], critics[:-2], action.flatten(0, 1))) / 2
    )
    trained = torch.nn.ModuleList([old["critic_core"], old["critic"]])
    assert_loss(metrics, "critic", (errors * weight.repeat(4))[real].mean(), trained)
    own, log_prob = squashed_sample(*actor.network(actors[:-2]).chunk(2, 1))
    loss = 0.3 * log_prob - torch.min(*each_q(agent.critic, critics[:-2].detach(), own))
    assert_loss(metrics, "actor", loss[real].mean(), actor)


def test_a_target_that_init_from_lacks_starts_as_a_copy():
    train("drqv2", "steps=40", folder="source")
    agent = rlx.load(train("td3", "init_from=source steps=2")).agent
    assert_identical(agent.target_actor.copy.state_dict(), agent.policy.network.state_dict())
