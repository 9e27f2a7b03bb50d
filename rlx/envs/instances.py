"""Finds out whether two instances of an env can be open in one process.

Some envs hold a device, and some drive one simulator through module-level calls.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np

from rlx.core.run_config import EnvConfig
from rlx.envs.adapter import ObsSettings
from rlx.envs.arguments import prepared
from rlx.envs.batched.make import may_be_batched
from rlx.envs.batched.single import FirstEnv
from rlx.envs.episodes import EpisodeRunner
from rlx.envs.make import make_env
from rlx.envs.masks import INFO_KEY, MaskReader
from rlx.envs.names import module_of
from rlx.envs.packages import is_known_module
from rlx.envs.trace import EpisodeTrace
from rlx.utils.errors import RlxError, UsageError
from rlx.utils.forks import in_disposable_process
from rlx.utils.imports import targets_in

_STEPS = 3  # In each part of the test.
_SECONDS = 30


class InstanceConflict(UsageError):
    """The run needs two instances of an env that cannot be open together."""


def is_known_env(config: EnvConfig) -> bool:
    if config.backend == "envpool":
        return True
    modules = [module_of(config.id), *targets_in(config.model_dump())]
    return all(is_known_module(module.partition(":")[0]) for module in modules)


def find_conflict(
    first: EnvConfig, second: EnvConfig, second_index: int, as_copies: bool = False
) -> str | None:
    """Why copy 0 of `first` cannot work beside `second`. None if it can, or if that is unclear.

    `as_copies` asks about several training envs, which a batched env does not need.
    """
    if is_known_env(first):
        return None
    if may_be_batched(first) and "isaaclab" in sys.modules:  # It is too slow to start for a test.
        return None if as_copies else "a process holds one simulation of Isaac Lab"
    return in_disposable_process(lambda: _test(first, second, second_index, as_copies), _SECONDS)


def _test(first: EnvConfig, second: EnvConfig, second_index: int, as_copies: bool) -> str | None:
    with _open(first, 0) as ours:
        if as_copies and isinstance(ours.env, FirstEnv):
            return None
        # An env that cannot be replayed, such as a robot, must not be moved for a test.
        steps = _STEPS if first.resume == "replay" else 0
        initial, failures = ours.persistent.read(), list[Exception]()

        def play(meanwhile: Callable[[], None]) -> list[int]:
            ours.persistent.load(initial)
            return _play(ours, 1, steps, meanwhile)

        def use_second() -> None:
            try:
                _use(second, second_index, steps)
            except Exception as error:
                failures.append(error)

        alone = [play(lambda: None) for _ in range(2)]
        try:
            if play(use_second) != alone[0] == alone[1]:
                return "a second instance changes the episode of the first"
        except RlxError:
            raise
        except Exception as error:
            return f"with a second instance, it fails with {error!r}"
    if not failures or isinstance(failures[0], RlxError):
        return None
    # If it also fails alone, that is another fault. But some simulators can start only once, so
    # that is not tried after a constructor has failed with the same settings.
    was_made = hasattr(failures[0], "__notes__")  # `EpisodeRunner` says where it was raised.
    if second != first or was_made:
        _use(second, second_index, steps)
    return f"a second instance fails with {failures[0]!r}"


def _use(config: EnvConfig, index: int, steps: int) -> None:
    with _open(config, index) as runner:
        _play(runner, 2, steps + 1 if steps else 0, lambda: None)


@contextmanager
def _open(config: EnvConfig, index: int) -> Iterator[EpisodeRunner]:
    options = prepared(config.reset_options, "env.reset_options", config.build_targets)
    settings = ObsSettings(1, config.images, has_mask=False, shows_last_step=False)
    runner = EpisodeRunner(
        make_env(config, 0, index, batch=min(config.num_envs, 2)), settings, config.id, options
    )
    try:
        yield runner
    finally:
        with suppress(Exception):  # The other instance may have closed their simulator.
            runner.close()


def _play(runner: EpisodeRunner, seed: int, steps: int, meanwhile: Callable[[], None]) -> list[int]:
    """The checksum of some random steps. `meanwhile` is called after the first reset."""
    trace, rng = EpisodeTrace(seed, {}, None), np.random.default_rng(seed)
    spec = runner.adapter.writer.spec
    if steps:
        runner.reset(seed)
    meanwhile()
    for _ in range(steps):
        mask = runner.info.get(INFO_KEY) if spec.choices else None
        allowed = None if mask is None else MaskReader(spec).read(mask, False)[None]
        reward, *ends = runner.step(spec.uniform(1, rng, allowed)[0])
        trace.add(runner.obs, reward, any(ends))
        if any(ends):
            runner.reset(seed)
    return trace.checksum
