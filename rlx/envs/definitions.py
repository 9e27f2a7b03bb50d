"""Sends classes and env ids from a script or notebook to a process that cannot import them."""

import pickle
import sys
from collections.abc import Sequence

import cloudpickle
import gymnasium as gym

from rlx.core.run_config import EnvConfig
from rlx.envs import packages
from rlx.envs.names import resolve
from rlx.utils.imports import targets_in

_MAIN = "__main__"


def unimportable(config: EnvConfig, other_targets: Sequence[str] = ()) -> bytes:
    env_id, factory = resolve(config.id)
    module, _, name = env_id.rpartition(":")
    specs = [] if factory or module not in ("", _MAIN) else [gym.spec(name)]
    targets = [config.id, *targets_in(config.model_dump()), *other_targets]
    targets += [spec.entry_point for spec in specs if isinstance(spec.entry_point, str)]
    names = [target[len(_MAIN) + 1 :] for target in targets if target.startswith(_MAIN)]
    main = vars(sys.modules[_MAIN])
    return bytes(cloudpickle.dumps((specs, {name: main[name] for name in names if name in main})))


def adopt(pickled: bytes) -> None:
    """In the other process, given what `unimportable` returned in its parent."""
    specs, definitions = pickle.loads(pickled)
    vars(sys.modules[_MAIN]).update(definitions)
    for spec in specs:
        packages.prepare(spec.id, "")
        packages.prepare(spec.id, str(spec.entry_point).partition(":")[0])
        gym.registry[spec.id] = spec
