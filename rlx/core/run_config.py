"""The settings that every run has. Algorithms, models and buffers declare their own."""

import math
import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from rlx.core.limits import MOST_JOBS, check_limits
from rlx.core.schedule import Schedule, parse_schedule
from rlx.utils.errors import nearest
from rlx.utils.nested import dotted
from rlx.utils.settings import AnyCase, Count, Positive, Real, Settings, Whole, word_or_whole

NO_ENV = "none"  # As `env.id`: an offline run takes its spaces from its data.


def _device(value: Any) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", str(value).lower()):
        raise ValueError("should be auto, cpu, cuda, cuda:N or mps")
    return str(value).lower()


def _auto_or_flag(value: Any) -> Any:
    if value != "auto" and not isinstance(value, bool):
        raise ValueError("should be auto, true or false")
    return value


def _with_target(value: Any) -> dict[str, Any]:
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
# A class and its arguments, as a mapping with `_target_`.
Constructor = Annotated[dict[str, Any], PlainValidator(_with_target)]
_IMAGE_LAYOUTS = ("auto", "channels_first", "channels_last", "none")
AutoCount = Annotated[int | Literal["auto"], word_or_whole("auto", least=1)]
AutoFlag = Annotated[bool | Literal["auto"], PlainValidator(_auto_or_flag)]


class EnvConfig(Settings):
    id: str
    """A Gymnasium id, or `module:Name`. `env=NAME` sets it. An offline run can have `none`."""
    num_envs: Count
    """Copies of the env. With Ray actors, each actor has this many."""
    backend: Annotated[Literal["auto", "native", "envpool"], AnyCase]
    """What steps a registered env: `auto` is single copies, `native` its vector env, or `envpool`.
    """
    kwargs: dict[str, Any]
    """Arguments of the env's constructor, as in `env.kwargs.g=3.7`."""
    wrappers: Annotated[tuple[Constructor, ...], BeforeValidator(_as_list)]
    """Applied in order. Each is `module:Name`, or a mapping with `_target_` and the arguments."""
    build_targets: bool
    """Whether a mapping with `_target_` among the arguments is replaced by what that call returns.
    """
    index_kwarg: str | None
    """The constructor argument that gets each copy's own number, as for a port."""
    reset_options: dict[Any, Any] | None
    """The `options` of every `reset`, as in `env.reset_options.level=3`."""
    schedules: dict[str, Any]
    """Attributes of the env that follow a schedule, as in `env.schedules.wind=linear:0:1:50%`."""
    max_episode_steps: Count | None
    """The time limit of an episode. `null` is the env's own."""
    time_limit: Annotated[Literal["truncate", "terminate"], AnyCase]
    """`terminate` takes every truncation as the task's end, after which no value is added."""
    action_repeat: Count
    """Each action is taken this many times, and the rewards are summed."""
    pixels: Annotated[Count, Field(ge=8)] | None
    """Replaces the observation by the env's rendering, as a square image with this side."""
    skills: Whole
    """The number of skills, for DIAYN and CLAD."""
    frame_stack: AutoCount
    """The latest observations that the agent sees. `auto` is 4 for Atari, 3 with pixels, else 1."""
    images: Annotated[str | dict[str, str], PlainValidator(_images)]
    """The layout of images: `auto`, `channels_first`, `channels_last` or `none`; or one by key."""
    action_mask: AutoFlag
    """Whether actions obey the env's action mask. `auto` does if there is one after `reset`."""
    mask_from: Annotated[Literal["auto", "info", "method", "observation"], AnyCase]
    """`info["action_mask"]`, `action_masks()` or `obs["action_mask"]`. `auto` tries them in order.
    """
    success: Annotated[Literal["last", "any"], AnyCase]
    """Whether an episode succeeds by the success flag of its `last` step, or of `any` step."""
    observe_last_step: bool
    """Whether the agent also sees its last action and reward."""
    global_state: bool
    """With several agents: whether critics see the env's state, or else all agents' observations.
    """
    clip_reward: AutoFlag
    """Whether the agent learns from rewards clipped to [-1, 1]. `auto` does for Atari."""
    preprocess: bool
    """Whether an Atari game gets the standard preprocessing."""
    workers: Whole
    """Processes that step the envs. With 0, the run's own process does."""
    resume: Annotated[Literal["replay", "reset"], AnyCase]
    """Whether a resume replays each env's latest episodes, or resets the env."""
    seed_scheme: Annotated[Count, Field(le=2)]
    """How the env's seeds derive from `seed`. Runs from rlx 0.1 have 1."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.workers > self.num_envs:
            raise ValueError(
                f"each of {self.workers} workers needs an env, and env.num_envs is {self.num_envs}"
            )
        if self.index_kwarg in self.kwargs:
            raise ValueError(f"index_kwarg sets {self.index_kwarg}, so env.kwargs cannot")
        self.parsed_schedules()
        return self

    def parsed_schedules(self) -> dict[str, Schedule]:
        """By the attributes' dotted names, in a fixed order. One that is `null` is left out."""
        parsed: dict[str, Schedule] = {}
        for name, value in sorted(dotted(self.schedules).items()):
            try:
                parsed |= {} if value is None else {name: parse_schedule(value, lowest=-math.inf)}
            except ValueError as error:
                raise ValueError(f"schedules.{name}={value}: {error}") from None
        return parsed


class EvalConfig(Settings):
    every: Whole
    """Env steps between evaluations. 0 turns them off."""
    episodes: Count
    """Episodes in each evaluation."""
    deterministic: bool
    """Whether the policy takes its best action. Otherwise it explores as in training."""
    max_steps: Count | None
    """Cuts evaluation episodes off. `null` is the env's time limit, or 10,000 if it has none."""
    stop_at: Real | None
    """The run finishes at the first evaluation whose return is at least this."""
    env: dict[str, Any]
    """The `env` settings that differ in evaluation, as in `eval.env.kwargs.g=12`."""
    env_state: Annotated[Literal["fresh", "train"], AnyCase]
    """Whether evaluation starts from a new env's state, or from the training env's `state_dict`."""
    in_training_env: AutoFlag
    """Whether evaluation uses the training env. `auto` does if a second instance would not work."""
    video: bool
    """Whether each evaluation also writes a video."""
    video_episodes: Count
    """Episodes in each video."""


class LogConfig(Settings):
    every: Whole
    """Env steps between rows of training metrics. With 0, only the last is written."""
    info: Annotated[tuple[str, ...], BeforeValidator(_as_list)]
    """Numbers in the env's `info`, or whole dicts of them, whose means and sums are logged."""
    tensorboard: bool
    """Whether the metrics are also written for TensorBoard."""


class CheckpointConfig(Settings):
    every: Whole
    """Env steps between checkpoints. 0 turns this interval off."""
    minutes: Annotated[Positive | None, BeforeValidator(lambda value: value or None)]
    """Also save after this many minutes. 0 does not."""
    keep: Count | None
    """How many of the newest checkpoints to keep. `null` keeps all."""
    buffer: bool
    """Whether checkpoints hold the replay buffer. Without it, a resume is not exact."""


class WandbConfig(Settings):
    mode: Annotated[
        Literal["auto", "online", "offline", "disabled"], BeforeValidator(_off_is_disabled), AnyCase
    ]
    """`auto` follows `WANDB_MODE`. Without that, it is online with a login and offline without."""
    project: str
    """The W&B project."""
    entity: str | None
    """The W&B user or team."""
    group: str | None
    """The W&B group. In a sweep, `null` is the name of the sweep's folder."""
    tags: Annotated[tuple[str, ...], BeforeValidator(_as_list)]
    """The W&B run's tags."""
    name: str | None
    """The W&B run's name. `null` makes one from the algorithm, env and seed."""
    job_type: str | None
    """The W&B job type."""
    upload_best: bool
    """Whether the best policy is uploaded as an artifact when the run ends."""


class RayConfig(Settings):
    actors: Whole
    """Ray actors that collect for this run. With 0, the run collects by itself."""
    address: str | None
    """The Ray cluster to join. `null` is `RAY_ADDRESS`, or else a new Ray on this machine."""
    chunk_steps: Count
    """Steps of each env that an actor sends at a time."""
    lag: Whole
    """Chunks that an actor may collect ahead of the learner."""
    publish_every: Count
    """Updates after which the actors get new weights."""
    lockstep: bool
    """Whether the learner takes chunks in a fixed order, so that the run repeats exactly."""


class Parallelism(Settings):
    """A sweep's own key. It is no part of a run's config."""

    jobs: Annotated[Count, Field(le=MOST_JOBS)]
    """In a sweep or study: how many runs train at a time."""


class RunConfig(Settings):
    # These three name a class in `_target_`, which checks the rest of its section when built.
    algo: dict[str, Any]
    model: dict[str, Any]
    buffer: dict[str, Any]
    addon: dict[str, dict[str, Any]]  # Likewise, by name.

    env: EnvConfig
    preset: str
    """`auto` has the settings tuned for this env, or else those of `none`: the general defaults.
    `paper` has the published ones. SAC also has `fast`.
    """
    defaults_version: Count
    """rlx sets it. A stored run with a lower one keeps its settings if its command is repeated."""
    steps: Count
    """The budget, in env steps over all envs. An offline run counts updates."""
    minutes: Annotated[Positive | None, BeforeValidator(lambda value: value or None)]
    """A wall-clock limit for each start or resume. The run then saves and exits."""
    seed: Whole
    """Every random number of the run derives from it."""
    device: Annotated[str, PlainValidator(_device)]
    """`auto`, `cpu`, `cuda`, `cuda:N` or `mps`."""
    threads: AutoCount
    """CPU threads. `auto` chooses by the size of the networks."""
    compile: AutoFlag
    """Whether updates and acting are compiled. `auto` compiles a run that is long enough to gain.
    """
    init_from: PathName
    """A run or checkpoint whose weights this run starts from."""
    init_part: Annotated[Literal["all", "encoder"], AnyCase]
    """Whether `init_from` loads all networks, or only the policy's encoder."""
    init_skill: Annotated[int | Literal["best"], word_or_whole("best")]
    """If the run of `init_from` has skills: the one to start from, or `best`."""
    init_warmup: Annotated[Literal["policy", "random"], AnyCase]
    """With `init_from`: whether the loaded policy acts until `algo.learning_starts`, or chance."""
    demos: PathName
    """Recorded steps: an npz or HDF5 file, a folder of them, a Minari dataset or a run."""
    teacher: PathName
    """The run that `algo=distill`, `algo=distill_q` or `algo=clad` learns from."""
    callbacks: Annotated[tuple[Constructor, ...], BeforeValidator(_as_list)]
    """Classes with `on_log` or `on_eval`: each `module:Name`, or a mapping with `_target_`."""
    eval: EvalConfig
    log: LogConfig
    checkpoint: CheckpointConfig
    wandb: WandbConfig
    ray: RayConfig

    @property
    def total_envs(self) -> int:
        return self.env.num_envs * max(1, self.ray.actors)

    @model_validator(mode="before")
    @classmethod
    def _check_sizes(cls, values: Any) -> Any:
        check_limits(values)
        return values

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.init_from is None and self.init_part != "all":
            raise ValueError("init_part has no effect without init_from")
        if self.init_from is None and self.init_skill != "best":
            raise ValueError("init_skill has no effect without init_from")
        if self.init_from is None and self.init_warmup != "policy":
            raise ValueError("init_warmup has no effect without init_from")
        if self.ray.actors and self.env.workers:
            raise ValueError("env.workers cannot combine with ray.actors; use more actors")
        if self.wandb.upload_best and not self.eval.every:
            raise ValueError("wandb.upload_best needs evaluations, and eval.every is 0")
        if self.eval.stop_at is not None and not self.eval.every:
            raise ValueError("eval.stop_at needs evaluations, and eval.every is 0")
        if self.eval.video and not self.eval.every:
            raise ValueError("eval.video has no effect with eval.every=0")
        return self
