"""Builds the callbacks that the config names, and their access to the training envs."""

from typing import Any

from rlx.core.agent import Agent
from rlx.core.data_spec import DataSpec
from rlx.core.protocols import Clock
from rlx.core.run_config import RunConfig
from rlx.envs.arguments import call, prepared
from rlx.envs.vec_env import VecEnv
from rlx.trainer.callbacks import EVENTS, Callbacks
from rlx.utils.device import RandomStreams
from rlx.utils.errors import UsageError
from rlx.utils.imports import locate
from rlx.utils.nested import without
from rlx.utils.randomness import Stream, derive_seed


def build_callbacks(
    config: RunConfig,
    agent: Agent,
    clock: Clock,
    envs: VecEnv,
    data_spec: DataSpec,
    shares_env: bool,
) -> Callbacks:
    with RandomStreams(agent.device).preserved(derive_seed(config.seed, Stream.CALLBACK)):
        callbacks = [_build(entry, config) for entry in config.callbacks]
    control = _Envs(envs, _why_out_of_reach(config, data_spec, shares_env))
    return Callbacks(callbacks, clock, agent, control, control.check, config.seed)


def _build(entry: dict[str, Any], config: RunConfig) -> Any:
    kind, name = locate(entry["_target_"], "callbacks"), entry["_target_"]
    methods = " or ".join(f"{event}(run, row)" for event in reversed(EVENTS))
    if not (isinstance(kind, type) and any(hasattr(kind, event) for event in EVENTS)):
        raise UsageError(f"callbacks: {name} must be a class with {methods}.")
    if others := [n for n in dir(kind) if n.lstrip("_").startswith("on_") and n not in EVENTS]:
        raise UsageError(f"callbacks: rlx would never call {name}.{others[0]}. It calls {methods}.")
    if hasattr(kind, "state_dict") != hasattr(kind, "load_state_dict"):
        raise UsageError(f"{name} needs both state_dict and load_state_dict, or neither.")
    if not (hasattr(kind, "on_log") or config.eval.every):
        raise UsageError(f"callbacks: {name} has only on_eval, and eval.every is 0.")
    return call(kind, f"callbacks: {name}", prepared(without(entry, "_target_"), "callbacks", True))


def _why_out_of_reach(config: RunConfig, data_spec: DataSpec, shares_env: bool) -> str | None:
    if not data_spec.steps_envs:
        return "This run steps no env."
    if config.ray.actors:
        return "Ray actors collect ahead of the learner. Use env.schedules, or env.workers."
    if shares_env and config.eval.every:
        return "Evaluation uses the training env. Use env.schedules, or set eval.every=0."
    return None


class _Envs:
    """Implements `EnvControl`."""

    def __init__(self, envs: VecEnv, obstacle: str | None) -> None:
        self._envs, self._obstacle = envs, obstacle
        self._failure: Exception | None = None

    def call(self, name: str, *args: Any, **kwargs: Any) -> list[Any]:
        return self._command("call", name, args, kwargs)

    def set_attr(self, name: str, value: Any) -> None:
        self._command("set", name, (value,), {})

    def check(self) -> None:
        """A command that failed may have reached only some envs, so the run cannot go on."""
        if self._failure is not None:
            raise self._failure

    def _command(self, kind: str, name: str, args: Any, kwargs: Any) -> list[Any]:
        if self._obstacle:
            raise UsageError(f"A callback cannot use run.envs here. {self._obstacle}")
        self.check()
        try:
            return self._envs.command((kind, name, args, kwargs))
        except Exception as error:
            self._failure = error
            raise
