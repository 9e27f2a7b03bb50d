"""Keeps the running moments of `model.normalize_obs` and `model.vision.normalize` up to date."""

from typing import Any

import torch

from rlx.compiler.steps import step
from rlx.core.agent import Agent
from rlx.core.batch import Obs, obs_from
from rlx.core.spec import IS_ACTIVE, Columns
from rlx.nn import Policy
from rlx.utils.errors import UsageError
from rlx.utils.transfers import all_to_device


class ObservationStatistics:
    """`has_equal_chunks` if all have one shape. Otherwise each new shape would be compiled."""

    def __init__(self, agent: Agent, has_equal_chunks: bool) -> None:
        if not isinstance(agent.policy, Policy):
            raise UsageError(
                "model.normalize_obs and model.vision.normalize need a policy derived from "
                "rlx.nn.Policy."
            )
        self._features, self._device = agent.policy.features, agent.device
        self.names = self._features.standardized_names()
        self._has_equal_chunks = has_equal_chunks

    def observe(self, chunk: Columns) -> None:
        if not self.names:
            return
        rows: Any = chunk.get(IS_ACTIVE, ...)
        columns = {name: torch.as_tensor(chunk[name][rows]) for name in self.names}
        obs = obs_from(all_to_device(columns, self._device))
        if self._has_equal_chunks and IS_ACTIVE not in chunk:
            self.update_moments(obs)
        else:
            self._features.update_moments(obs)

    @step
    def update_moments(self, obs: Obs) -> None:
        self._features.update_moments(obs)
