"""A `VecEnv` of Stable-Baselines3. rlx itself never imports that package."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from rlx.core.run_config import EnvConfig
from rlx.envs.batched.reading import Observed
from rlx.envs.batched.simulator import Simulator, Stepped
from rlx.envs.masks import METHOD


def is_sb3(env: Any) -> bool:
    return any(base.__name__ == "VecEnv" for base in type(env).__mro__) and hasattr(env, "seed")


class SB3Simulator(Simulator):
    autoreset = "same_step"

    def __init__(self, env: Any, config: EnvConfig, num_envs: int) -> None:
        super().__init__(env, config, num_envs, env.observation_space, env.action_space)

    def reset(self, seeds: Sequence[int]) -> Observed:
        self.env.seed(seeds[0])
        return self.observed(self.env.reset(), self._reset_infos())

    def step(self, action: Any) -> Stepped:
        observation, reward, dones, infos = self.env.step(self._by_env(self.for_env(action)))
        ended = [row for row, done in enumerate(dones) if done]
        is_cut = [
            bool(done and info.get("TimeLimit.truncated"))
            for done, info in zip(dones, infos, strict=True)
        ]
        reward, done, truncated = self.outcome(reward, dones, is_cut)
        outcome = reward, done & ~truncated, truncated
        if not ended:
            return Stepped(*outcome, self.observed(observation, infos))
        first = self.observed(observation, self._reset_infos())
        if any("terminal_observation" not in infos[row] for row in ended):
            return Stepped(*outcome, first, first, lacks_last=True)
        rows = {row: infos[row]["terminal_observation"] for row in ended}
        last = Observed(self.reader.obs_by_row(rows, first.obs), *self.reader.info(infos))
        last = self.with_mask(last, self.all_allowed)
        if self.mask_source == "method":
            last = first._replace(info=last.info).with_rows_of(last, done)
        is_lost = any(self.reader.is_overwritten(x, observation, row) for row, x in rows.items())
        return Stepped(*outcome, last, first, is_lost)

    def action_masks(self) -> Any:
        return self.env.env_method(METHOD) if self._copies_have_masks else super().action_masks()

    def method(self, name: str) -> Callable[..., Any] | None:
        if not self._copies_have(name):
            return super().method(name)
        return lambda *arguments: self.env.env_method(name, *arguments, indices=[0])[0]

    def render(self) -> Any:
        return self.env.get_images()[0]

    @cached_property
    def _copies_have_masks(self) -> bool:
        return self._copies_have(METHOD)

    def _copies_have(self, name: str) -> bool:
        """Whether it holds single envs, as SB3's own two classes do, that have this method."""
        has_copies = any(hasattr(self.batched_layers[-1], own) for own in ("envs", "remotes"))
        return has_copies and bool(self.env.has_attr(name))

    def _reset_infos(self) -> Any:
        return getattr(self.batched_layers[-1], "reset_infos", None) or {}

    def _by_env(self, action: Any) -> Any:
        """SB3 indexes the actions by env, so nested ones must be a list."""
        if not isinstance(action, dict | tuple):
            return action

        def of_row(part: Any, row: int) -> Any:
            if isinstance(part, dict):
                return {key: of_row(own, row) for key, own in part.items()}
            return tuple(of_row(own, row) for own in part) if isinstance(part, tuple) else part[row]

        return [of_row(action, row) for row in range(self.num_envs)]
