"""A dataset gives an agent that uses rewards the same `Batch` that replay would."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import rlx
from rlx.agents.td3 import TD3, TD3Config
from tests.helpers import built, rows, small, train


class OfflineTD3Config(TD3Config):
    def data_spec(self, num_envs):
        usual = super().data_spec(num_envs)
        return replace(usual, source="dataset", warmup=0, needs_demos=True)


class OfflineTD3(TD3):
    Config = OfflineTD3Config


OFFLINE = f"algo._target_={__name__}:OfflineTD3 buffer=dataset buffer.capacity= buffer.n_step="
OPTIONS = f"{OFFLINE} demos=d.npz algo.gamma=0.5"


def write_demos(**changes):
    """Step i has the observation (i, i, i) and the reward i. Every fourth one terminates."""
    steps = np.arange(12, dtype=np.float32)
    obs = steps[:, None].repeat(3, 1)
    arrays = {"obs": obs, "next_obs": obs + 1, "action": np.zeros((12, 1)), "reward": steps}
    arrays |= {"terminated": steps % 4 == 3} | changes
    np.savez(Path("d.npz"), **{key: array for key, array in arrays.items() if array is not None})


def test_its_batches_have_rewards_and_discounts():
    write_demos()
    with built(small("td3", OPTIONS, "algo.batch_size=64")) as parts:
        parts.learner.buffer.add({})
        (batch,) = parts.learner.buffer.batches_due()
    assert torch.equal(batch.reward, batch.obs[:, 0])
    assert torch.equal(batch.next_obs, batch.obs + 1)
    assert torch.equal(batch.discount, 0.5 * (batch.reward % 4 != 3))
    assert set(batch.discount.tolist()) == {0, 0.5}


def test_an_off_policy_agent_trains_on_it_without_an_env_step():
    write_demos()
    last = rows(train("td3", OPTIONS, "steps=20").path)[-1]
    assert last["updates"] == last["step"] == 20
    assert "loss/critic" in last
    assert "train/episodes" not in last


def test_demonstrations_without_rewards_are_refused():
    write_demos(reward=None)
    with pytest.raises(rlx.UsageError, match="has no reward"):
        train("td3", OPTIONS)
