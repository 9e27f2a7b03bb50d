import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import rlx
from rlx.addons.episodic import EpisodicMemory
from tests.agents.test_on_policy import rollout_of
from tests.agents.test_updates import make
from tests.helpers import built, resume, rows, saved, small, train


def test_ngus_kernel_by_hand():
    memory = EpisodicMemory(num_envs=2, size=1, neighbours=2, capacity=3)

    def visit(value, env=0):
        return memory.visit(env, np.float32([value]))

    def reward(*relative):
        kernels = [1e-4 / (max(distance - 0.008, 0) + 1e-4) for distance in relative]
        return pytest.approx(1 / (math.sqrt(sum(kernels)) + 1e-3))

    assert visit(0) == 0
    assert visit(2) == reward(1)  # The squared distance, 4, is also the running mean.
    assert visit(3) == reward(1 / (14 / 3), 9 / (14 / 3))
    assert visit(3) == reward(0, 1 / (15 / 5))  # Only the two nearest count.
    assert visit(0) == reward(4 / (28 / 7), 9 / (28 / 7))  # The first has been forgotten.
    assert visit(0, env=1) == 0
    memory.clear(0)
    assert visit(3) == 0


def chunk_of(parts, places):
    """Steps of each env along a line, [time + 1, env]."""
    places = np.float32(places)[..., None] * np.float32([1, -1, 0.5])
    chunk = parts.envs.spec.columns(len(places) - 1, places.shape[1])
    chunk["obs"][...], chunk["next_obs"][...], chunk["first"][0] = places[:-1], places[1:], True
    return chunk


@pytest.mark.parametrize("addon", ["rnd", "ngu"])
def test_an_env_that_finds_new_states_gets_more_than_one_that_stays(addon):
    with built(small("ppo", f"addon={addon} addon.{addon}.batch_size=8")) as parts:
        bonus = parts.learner.addons[addon].bonus
        for _ in range(30):
            bonus(chunk_of(parts, np.random.default_rng(0).normal(0, 0.05, (9, 2))))
        staying, roaming = bonus(
            chunk_of(parts, [[0, 0.03 * t] for t in range(9)])
        ).T  # Within the clip
    assert (roaming[3:] > 2 * staying[3:]).all()


def test_rnd_pays_its_error_over_the_errors_spread_and_learns_only_the_predictor():
    options = "addon=rnd addon.rnd.coef=3 addon.rnd.batch_size=20 addon.rnd.return_gamma=null"
    with built(small("ppo", options)) as parts:
        addon, chunk = parts.learner.addons["rnd"], chunk_of(parts, np.arange(18).reshape(9, 2))
    networks, seen = addon.networks, torch.tensor(chunk["next_obs"]).flatten(0, 1)
    before = {name: weight.clone() for name, weight in networks.named_parameters()}
    inputs = (seen - seen.mean(0)) / seen.std(0, correction=0)
    errors = (networks.predictor(inputs) - networks.fixed(inputs)).square().mean(1).detach()
    assert_close(
        torch.tensor(addon.bonus(chunk)).flatten(),
        3 * errors / errors.std(correction=0),
        rtol=1e-4,
        atol=0,
    )
    addon.bonus(chunk)  # Now there is a whole batch.
    for name, weight in networks.named_parameters():
        assert torch.equal(weight, before[name]) == name.startswith("fixed")
    assert len(addon.lessons.waiting[0]["next_obs"]) == 2 * 16 - 20


def test_ngu_scales_by_lifelong_novelty_between_one_and_five():
    with built(small("ppo", "addon=ngu")) as parts:
        addon = parts.learner.addons["ngu"]
    raw = torch.cat([0.01 * torch.randn(300, 3), torch.full((1, 3), 9.0)])
    lifelong = addon.embed_and_score(raw, raw)[2]
    errors = addon.lifelong(addon.inputs(raw)).detach()
    assert_close(lifelong, (1 + (errors - errors.mean()) / errors.std(correction=0)).clamp(1, 5))
    assert (lifelong.min(), lifelong[-1]) == (1, 5)


def test_ppo_values_the_bonus_apart_with_its_own_discount_and_across_episodes():
    options = "addon=rnd algo.rollout_steps=4 algo.intrinsic_gamma=0.5 algo.gae_lambda=1"
    agent, _ = make("ppo", f"{options} algo.gamma=0")
    rollout = rollout_of(torch.randn(4, 2, 2), bonus=torch.ones(4, 2))
    samples = agent.compute_advantages(rollout)
    last = agent.critic.network(rollout.next_obs[3])[:, 1]
    expected = torch.stack([2 - 2 * 0.5**left + 0.5**left * last for left in (4, 3, 2, 1)])
    assert_close(samples.value_target, torch.stack([rollout.reward, expected], -1).flatten(0, 1))
    assert_close(samples.advantage, (samples.value_target - samples.value).sum(1))


@pytest.mark.parametrize(
    ("algo", "options"),
    [
        ("dqn", "env=tests.toys:BitFlip env.kwargs.bits=3 buffer=her buffer.n_step=1"),
        ("r2d1", "buffer.n_step=1"),
        ("acer", ""),
        ("option_critic", ""),
    ],
)
def test_other_agents_find_the_sum_of_the_bonuses_in_the_reward(algo, options):
    def rewards(*overrides):
        with built(small(algo, options, *overrides)) as parts:
            learner, seen = parts.learner, []
            learner.collector.random_until = 1000
            learner.agent.update = lambda batch: seen.append(batch.reward) or batch.reward[0]
            learner.buffer.update_priorities = lambda errors: None
            for addon, paid in zip(learner.addons.values(), (8, 16), strict=False):
                addon.bonus = lambda chunk, paid=paid: np.full(
                    chunk["first"].shape, paid, np.float32
                )
            while not seen:
                learner.run_iteration()
        return seen[0]

    assert_close(rewards("addon=[rnd,ngu]"), rewards() + 24)


def test_logged_returns_are_the_tasks_and_a_coefficient_can_change_on_resume():
    train("dqn", "addon=[rnd,ngu]", stop_at=1)
    last = rows(resume("run", "addon.rnd.coef=0.5").path)[-1]
    assert (last["train/return"], last["rate/rnd_coef"]) == (last["train/length"], 0.5)
    assert min(last[key] for key in ("bonus/rnd", "bonus/ngu", "loss/ngu_inverse")) > 0


def test_init_from_takes_what_an_addon_has_learned():
    train("ppo", "addon=rnd", folder="source")
    run = train("a2c", "addon=rnd init_from=source steps=20")
    assert saved(run.path)["addon.rnd"]["networks"]["moments.count"] == 240 + 20
    with pytest.raises(rlx.UsageError, match="has an addon, whose bonus the critic values"):
        train("ppo", "addon=null init_from=source", folder="plain")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("addon=rdn", "Did you mean 'rnd'"),
        ("buffer=null", "takes a name, or a list"),
        ("addon.rnd.coef=1", "It comes with addon=rnd"),
        ("addon=rnd addon.rnd.cof=1", "Did you mean 'addon.rnd.coef'"),
        ("addon=ngu addon.ngu.coef=-1", "addon.ngu.coef=-1"),
    ],
)
def test_a_mistake_is_refused_by_name(options, message):
    with pytest.raises(rlx.UsageError, match=message):
        train("ppo", options)
