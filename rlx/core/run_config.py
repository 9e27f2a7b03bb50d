"""The settings that every run has. Algorithms, models and buffers declare their own."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from rlx.utils.errors import nearest
from rlx.utils.nested import dotted
from rlx.utils.settings import AnyCase, Count, Positive, Settings, Whole, word_or_whole


def _device(value: Any) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", str(value).lower()):
        raise ValueError("should be auto, cpu, cuda, cuda:N or mps")
    return str(value).lower()


def _auto_or_flag(value: Any) -> Any:
    if value != "auto" and not isinstance(value, bool):
        raise ValueError("should be auto, true or false")
    return value


def _wrapper(value: Any) -> dict[str, Any]:
    entry = {"_target_": value} if isinstance(value, str) else value
    if not isinstance(entry, dict) or not isinstance(entry.get("_target_"), str):
        raise ValueError("should be module:Name, or a mapping with _target_ and the arguments")
    return entry


def _as_list(value: Any) -> Any:
    return [] if value is None else value if isinstance(value, list | tuple) else [value]


def _off_is_disabled(value: Any) -> Any:
    return "disabled" if value is False or value == "off" else value  # YAML reads off as false.


def _images(value: Any) -> Any:
    def layout(name: Any) -> str:
        name = str(name or "none").lower()  # Also null and false.
        if name not in _IMAGE_LAYOUTS:
            hint = nearest(name, _IMAGE_LAYOUTS)
            raise ValueError(f"should be {', '.join(_IMAGE_LAYOUTS)}, or those by key.{hint}")
        return name

    if not isinstance(value, dict):
        return layout(value)
    return {key: layout(name) for key, name in dotted(value).items()}


def _not_blank(value: Any) -> Any:
    if isinstance(value, str) and not value.strip():
        raise ValueError("should be a path, or null; . is this folder")
    return value


PathName = Annotated[str | None, BeforeValidator(_not_blank)]
_IMAGE_LAYOUTS = ("auto", "channels_first", "channels_last", "none")
AutoCount = Annotated[int | Literal["auto"], word_or_whole("auto", least=1)]
AutoFlag = Annotated[bool | Literal["auto"], PlainValidator(_auto_or_flag)]


class EnvConfig(Settings):
    id: str
    num_envs: Count
    kwargs: dict[str, Any]
    wrappers: Annotated[
        tuple[Annotated[dict[str, Any], PlainValidator(_wrapper)], ...], BeforeValidator(_as_list)
    ]
    max_episode_steps: Count | None
    action_repeat: Count
    pixels: Annotated[Count, Field(ge=8)] | None
    skills: Whole
    frame_stack: AutoCount
    images: Annotated[str | dict[str, str], PlainValidator(_images)]
    action_mask: AutoFlag
    observe_last_step: bool
    clip_reward: AutoFlag
    preprocess: bool
    workers: Whole
    resume: Annotated[Literal["replay", "reset"], AnyCase]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.workers > self.num_envs:
            raise ValueError(
                f"each of {self.workers} workers needs an env, and env.num_envs is {self.num_envs}"
            )
        return self


class EvalConfig(Settings):
    every: Whole
    episodes: Count
    deterministic: bool
    max_steps: Count | None
    env: dict[str, Any]
    video: bool
    video_episodes: Count


class LogConfig(Settings):
    every: Whole
    info: Annotated[tuple[str, ...], BeforeValidator(_as_list)]
    tensorboard: bool


class CheckpointConfig(Settings):
    every: Whole
    minutes: Annotated[Positive | None, BeforeValidator(lambda value: value or None)]
    keep: Count | None
    buffer: bool


class WandbConfig(Settings):
    mode: Annotated[
        Literal["auto", "online", "offline", "disabled"], BeforeValidator(_off_is_disabled), AnyCase
    ]
    project: str
    entity: str | None
    group: str | None
    tags: Annotated[tuple[str, ...], BeforeValidator(_as_list)]
    name: str | None
    job_type: str | None
    upload_best: bool


class RayConfig(Settings):
    actors: Whole
    address: str | None
    chunk_steps: Count
    lag: Whole
    publish_every: Count
    lockstep: bool


class Parallelism(Settings):
    """A sweep's own key. It is no part of a run's config."""

    jobs: Count


class RunConfig(Settings):
    # These three name a class in `_target_`, which checks the rest of its section when built.
    algo: dict[str, Any]
    model: dict[str, Any]
    buffer: dict[str, Any]
    addon: dict[str, dict[str, Any]]  # Likewise, by name.

    env: EnvConfig
    preset: str
    steps: Count
    minutes: Annotated[Positive | None, BeforeValidator(lambda value: value or None)]
    seed: Whole
    device: Annotated[str, PlainValidator(_device)]
    threads: AutoCount
    compile: AutoFlag
    init_from: PathName
    init_part: Annotated[Literal["all", "encoder"], AnyCase]
    init_skill: Annotated[int | Literal["best"], word_or_whole("best")]
    demos: PathName
    teacher: PathName
    eval: EvalConfig
    log: LogConfig
    checkpoint: CheckpointConfig
    wandb: WandbConfig
    ray: RayConfig

    @property
    def total_envs(self) -> int:
        return self.env.num_envs * max(1, self.ray.actors)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.init_from is None and self.init_part != "all":
            raise ValueError("init_part has no effect without init_from")
        if self.init_from is None and self.init_skill != "best":
            raise ValueError("init_skill has no effect without init_from")
        if self.ray.actors and self.env.workers:
            raise ValueError("env.workers cannot combine with ray.actors; use more actors")
        if self.wandb.upload_best and not self.eval.every:
            raise ValueError("wandb.upload_best needs evaluations, and eval.every is 0")
        if self.eval.video and not self.eval.every:
            raise ValueError("eval.video has no effect with eval.every=0")
        return self
