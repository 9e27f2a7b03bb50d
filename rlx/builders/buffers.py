"""From the `buffer` section to the buffer that serves an agent."""

from collections.abc import Collection

from rlx.builders.envs import shares_device
from rlx.compiler.steps import is_compilable
from rlx.core.addon import Addon, RewardModel
from rlx.core.agent import Agent
from rlx.core.data_spec import DataSpec
from rlx.core.protocols import Buffer, BufferContext, Clock, OfflineData
from rlx.core.run_config import RunConfig
from rlx.core.spec import NEXT_CARRY
from rlx.envs.vec_env import VecEnv
from rlx.nn.models import image_shift
from rlx.utils.errors import UsageError
from rlx.utils.imports import locate_target
from rlx.utils.nested import without


def buffer_context(
    config: RunConfig,
    agent: Agent,
    addons: Collection[Addon],
    clock: Clock,
    envs: VecEnv,
    offline_data: OfflineData | None,
) -> BufferContext:
    recorded = agent.stored_carry_sizes()
    reward_model = next((addon for addon in addons if isinstance(addon, RewardModel)), None)
    is_on_device = agent.device.type != "cpu" and shares_device(envs, agent.device)
    return BufferContext(
        agent.spec,
        agent.device,
        config.seed,
        clock,
        envs.goals,
        carry_size=recorded.get("carry", 0),
        next_carry_size=recorded.get(NEXT_CARRY, 0),
        keeps_bonus_apart=agent.has_intrinsic_value,
        has_breaks=envs.has_reset_steps or (bool(config.ray.actors) and not config.ray.lockstep),
        offline_data=offline_data,
        # Looked up at each call, since compiling replaces the method.
        reward_model=(lambda steps: reward_model.reward(steps)) if reward_model else None,
        reward_unit=agent.replay_reward_unit,
        is_sampled_by_addons=any(addon.samples_buffer for addon in addons),
        reuses_batches=is_compilable(type(agent)),
        offers_tensors=is_on_device and not (addons or agent.assessment or config.ray.actors),
        shift=image_shift(config.model, agent.spec),
    )


def build_buffer(
    config: RunConfig, agent: Agent, data_spec: DataSpec, context: BufferContext
) -> Buffer:
    kind = locate_target(config.buffer, "buffer")
    if (data_spec.source, data_spec.batch_kind) not in kind.serves:
        raise UsageError(
            f"algo={config.algo['name']} cannot learn from a {kind.__name__}. "
            "Leave buffer unset, and the algorithm picks its own."
        )
    settings = kind.Config.parse(without(config.buffer, "_target_"), "buffer")
    buffer: Buffer = kind(settings, data_spec, context)
    if buffer.needs_errors and not agent.reports_errors:
        raise UsageError(
            f"algo={config.algo['name']} cannot use priorities: its class does not set "
            "reports_errors. Choose buffer=replay."
        )
    for name, schedule in buffer.schedules.items():
        agent.rates.add(name, schedule)
    return buffer
