"""What an add-on is to the rest of rlx."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from rlx.core.agent import Model
from rlx.core.meters import Metrics, Rates
from rlx.core.settings import Settings
from rlx.core.spec import Array, Columns, EnvSpec
from rlx.core.state import Stateful

MakeModel = Callable[[Sequence[int]], Model]  # The run's image trunks, then ReLU layers this wide.


class Addon(Stateful, ABC):
    """It sees all experience once, in order, before the buffer does. Its steps are compiled."""

    Config: ClassVar[type[Settings]]
    needs_whole_episodes: ClassVar[bool] = False

    def __init__(self, config: Settings, spec: EnvSpec) -> None:
        self.config, self.device = config, torch.get_default_device()
        self.metrics, self.rates = Metrics(self.device), Rates(self.device)

    @abstractmethod
    def bonus(self, chunk: Columns) -> Array:
        """Learn from `chunk`, and give what to add to each step's reward: [time, env]."""

    @staticmethod
    def on_host(tensor: Tensor) -> Array:
        return np.zeros(tensor.shape, np.float32) if tensor.is_meta else tensor.numpy(force=True)
