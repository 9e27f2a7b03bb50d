"""From the `addon` section to add-ons, and which of them go together."""

from collections.abc import Mapping
from functools import partial

from rlx.core.addon import Addon, AddonConfig, AddonContext, AddonTeacher, Bonus, RewardModel
from rlx.core.agent import Agent
from rlx.core.data_spec import DataSpec
from rlx.core.protocols import Clock, TransitionSampler
from rlx.core.run_config import RunConfig
from rlx.nn import models
from rlx.utils.errors import UsageError
from rlx.utils.imports import locate_target
from rlx.utils.nested import without


def addon_classes(config: RunConfig) -> dict[str, type[Addon]]:
    return {k: locate_target(config.addon[k], f"addon.{k}") for k in sorted(config.addon)}


def addon_config(config: RunConfig, name: str) -> AddonConfig:
    settings = without(config.addon[name], "_target_")
    return addon_classes(config)[name].Config.parse(settings, f"addon.{name}")


def addons_for(
    config: RunConfig, agent: type[Agent], data_spec: DataSpec, kinds: Mapping[str, type[Addon]]
) -> list[str]:
    """The add-ons among `kinds` that the run has, or could also have."""

    def fits(kind: type[Addon]) -> bool:
        is_second_reward_model = issubclass(kind, RewardModel) and has_reward_model(config)
        lacks_skills = kind.needs_skills and data_spec.needs_demos
        return not (
            kind.why_unsupported(agent, data_spec) or is_second_reward_model or lacks_skills
        )

    return [name for name, kind in kinds.items() if name in config.addon or fits(kind)]


def has_reward_model(config: RunConfig) -> bool:
    return any(issubclass(kind, RewardModel) for kind in addon_classes(config).values())


def has_bonus(config: RunConfig) -> bool:
    return any(issubclass(kind, Bonus) for kind in addon_classes(config).values())


def build_addons(
    config: RunConfig,
    agent: Agent,
    data_spec: DataSpec,
    clock: Clock,
    demos: TransitionSampler | None,
    teacher: AddonTeacher | None,
) -> dict[str, Addon]:
    kinds, addons = addon_classes(config), {}
    if len(reward_models := [name for name in kinds if issubclass(kinds[name], RewardModel)]) > 1:
        raise UsageError(
            f"The add-ons {' and '.join(reward_models)} each replace the reward. Choose one."
        )
    if config.env.skills and not any(kind.needs_skills for kind in kinds.values()):
        raise UsageError("env.skills has no effect without algo=diayn, algo=clad or their add-ons.")
    make_model = partial(models.plain_model, config.model, agent.spec)
    context = AddonContext(agent.spec, data_spec, clock, agent.policy, make_model, demos, teacher)
    for name, kind in kinds.items():
        if kind.needs_whole_episodes and config.ray.actors and not config.ray.lockstep:
            raise UsageError(
                f"addon={name} needs whole episodes, and ray.lockstep=false can split them."
            )
        if kind.needs_skills and config.env.skills < 2:
            raise UsageError(f"addon={name} needs env.skills to be 2 or more.")
        with agent.device:
            addons[name] = kind(addon_config(config, name), context)
        if addons[name].needs_saved_buffer and not config.checkpoint.buffer:
            raise UsageError(
                f"addon={name} learns from the whole buffer. Keep checkpoint.buffer on."
            )
    return addons
