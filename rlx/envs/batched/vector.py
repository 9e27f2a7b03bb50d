"""Envs with Gymnasium's vector API: of arrays, or of tensors as in Isaac Lab and ManiSkill."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from torch import Tensor

from rlx.core.run_config import EnvConfig
from rlx.core.spec import Array
from rlx.envs.batched.reading import FINAL_OBS_KEYS, Observed
from rlx.envs.batched.simulator import Autoreset, Simulator, Stepped, layers_of
from rlx.envs.masks import METHOD
from rlx.envs.spaces import Path
from rlx.utils.errors import UsageError

_MODES: dict[AutoresetMode, Autoreset] = {
    AutoresetMode.NEXT_STEP: "next_step",
    AutoresetMode.SAME_STEP: "same_step",
    AutoresetMode.DISABLED: "never",
}


class VectorSimulator(Simulator):
    """It assumes nothing of the class beyond its autoreset mode."""

    def __init__(self, env: Any, config: EnvConfig, num_envs: int) -> None:
        spaces = (_single_space(env, name, config) for name in ("observation", "action"))
        super().__init__(env, config, num_envs, *spaces)
        self.autoreset = self._own_autoreset = autoreset_of(env, config.id)
        self._latest: Observed | None = None

    def reset(self, seeds: Sequence[int]) -> Observed:
        inner = self.batched_layers[-1]
        is_gymnasiums = isinstance(inner, VectorEnv | gym.Env)
        if is_gymnasiums and isinstance(inner.np_random, np.random.Generator):
            inner.np_random = np.random.default_rng(seeds[0])  # Its `reset` may forget to.
        return self._reset(seed=seeds[0])

    def step(self, action: Any) -> Stepped:
        result = self.env.step(self.for_env(action))
        if not isinstance(result, tuple | list) or len(result) != 5:
            raise UsageError("step must return (observation, reward, terminated, truncated, info).")
        observation, reward, terminated, truncated, info = result
        reward, terminated, truncated = self.outcome(reward, terminated, truncated)
        self._latest = now = self.observed(observation, info)
        keys = [key for key in FINAL_OBS_KEYS if isinstance(info, Mapping) and key in info]
        if keys and self._own_autoreset != "same_step":
            raise UsageError(
                f"info has '{keys[0]}', so this env resets within a step. Set its "
                "metadata['autoreset_mode'] to AutoresetMode.SAME_STEP."
            )
        if self._own_autoreset != "same_step":
            return Stepped(reward, terminated, truncated, now)
        if not keys:
            return Stepped(reward, terminated, truncated, now, now, lacks_last=True)
        ended = terminated | truncated
        last, is_overwritten = self._last_obs(info[keys[0]], observation, now, ended)
        # Without a final_info, the info is the step's own, but a mask is the next episode's.
        final_info = info.get("final_info")
        numbers, mask = (now.info, None) if final_info is None else self.reader.info(final_info)
        final = self.with_mask(Observed(last, numbers, mask), self.all_allowed)
        outcome = reward, terminated, truncated
        return Stepped(*outcome, now.with_rows_of(final, ended), now, is_overwritten)

    def reset_rows(self, rows: Array, seeds: Sequence[int]) -> Observed:
        before, now = self._latest, self._reset(options={"reset_mask": rows.copy()})
        assert before is not None
        kept = torch.tensor(~rows, device=self.device)
        if not all(torch.equal(now.obs[k][kept], before.obs[k][kept]) for k in now.obs):
            raise UsageError(
                "reset(options={'reset_mask': mask}) has changed the observations of envs outside "
                "the mask. With autoreset disabled, it must reset only those within it."
            )
        return now

    @property
    def loses_last_mask(self) -> bool:
        return self._own_autoreset == "same_step"

    def _reset(self, **arguments: Any) -> Observed:
        result = self.env.reset(**arguments)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise UsageError("reset must return (observation, info), as in Gymnasium's API.")
        return self.observed(*result)

    def _last_obs(
        self, final: Any, observation: Any, now: Observed, ended: Tensor
    ) -> tuple[dict[Path, Tensor], bool]:
        """That of the episodes that have `ended`, and whether the reset has overwritten it."""
        reader = self.reader
        if getattr(final, "dtype", None) != np.dtype(object) and not isinstance(final, list):
            return reader.obs(final, "final_obs"), reader.is_overwritten(final, observation)
        rows = {row: final[row] for row in ended.nonzero().flatten().tolist()}
        last = reader.obs_by_row(rows, now.obs)
        return last, any(reader.is_overwritten(own, observation, row) for row, own in rows.items())


class SyncOrAsyncSimulator(VectorSimulator):
    """Gymnasium's own two classes. rlx resets each of their envs with a seed, and replays them."""

    takes_commands = False

    def __init__(self, env: SyncVectorEnv | AsyncVectorEnv, config: EnvConfig, count: int) -> None:
        super().__init__(env, config, count)
        self.autoreset = "never"  # A masked reset replaces the automatic one.

    def reset(self, seeds: Sequence[int]) -> Observed:
        return self._reset(seed=list(seeds))

    def reset_rows(self, rows: Array, seeds: Sequence[int]) -> Observed:
        own = iter(seeds)
        by_row = [next(own) if is_reset else None for is_reset in rows]
        return self._reset(seed=by_row, options={"reset_mask": rows.copy()})

    def is_replayable(self) -> bool:
        return True

    def action_masks(self) -> Any:
        return list(self.env.call(METHOD)) if self._has_mask_method else None

    def method(self, name: str) -> Callable[..., Any] | None:
        if not self.env.call("has_wrapper_attr", name)[0]:
            return None
        if isinstance(self.env, SyncVectorEnv):
            return self.env.envs[0].get_wrapper_attr(name)
        return lambda *arguments: self.env.call(name, *arguments)[0]

    @cached_property
    def _has_mask_method(self) -> bool:
        return self.method(METHOD) is not None


def autoreset_of(env: Any, name: str) -> Autoreset:
    layers = layers_of(env)
    # ALE writes its mode into the metadata that all vector envs share, so an attribute comes first.
    declared = [vars(layer).get("autoreset_mode") for layer in layers]
    declared += [(getattr(x, "metadata", None) or {}).get("autoreset_mode") for x in layers]
    if _is_maniskill(layers[-1]):
        if not any(vars(layer).get("auto_reset") for layer in layers):
            raise UsageError(f"{name} does not reset itself. Wrap it in ManiSkillVectorEnv.")
        return "same_step"
    if mode := next((mode for mode in declared if mode is not None), None):
        if mode not in (*AutoresetMode, *(known.value for known in AutoresetMode)):
            raise UsageError(f"{name} has the autoreset_mode {mode!r}. Use an AutoresetMode.")
        return _MODES[AutoresetMode(mode)]
    if isinstance(env, VectorEnv) and not any(vars(x).get("auto_reset") for x in layers):
        raise UsageError(
            f"{name} does not say when it resets an env. Give its class "
            "metadata = {'autoreset_mode': AutoresetMode.NEXT_STEP}, or SAME_STEP or DISABLED."
        )
    return "same_step"  # As in Isaac Lab.


def _is_maniskill(env: Any) -> bool:
    return any(base.__module__.startswith("mani_skill.") for base in type(env).__mro__)


def _single_space(env: Any, kind: str, config: EnvConfig) -> Any:
    for layer in layers_of(env):
        if (space := getattr(layer, f"single_{kind}_space", None)) is not None:
            return space
    raise UsageError(
        f"{config.id} has no single_{kind}_space. Set that to the space of one of its envs."
    )
