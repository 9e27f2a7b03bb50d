"""`rlx collect`."""

import statistics
from pathlib import Path

from rlx.cli.eval_options import given_settings
from rlx.cli.usage import split_path
from rlx.core.run_config import EvalConfig
from rlx.utils.nested import merged
from rlx.utils.settings import Settings, Whole

_EVAL_KEYS = ("episodes", "deterministic", "max_steps", "env_state")


class _Choice(Settings):
    checkpoint: Whole | str = "latest"
    seed: Whole | None = None
    skill: Whole | None = None
    out: str = "demos.npz"
    overwrite: bool = False


def collect(arguments: list[str]) -> None:
    path, changes = split_path(arguments, "collect")
    given = given_settings(changes, [*_Choice.model_fields, *_EVAL_KEYS])
    choice = _Choice.parse({key: given.pop(key) for key in _Choice.model_fields if key in given})

    from rlx.demos.recorder import writable  # These import torch.
    from rlx.jobs.policy import SavedAgent
    from rlx.loggers.console import number

    saved = SavedAgent(path, choice.checkpoint)
    saved.check_spellings(changes)
    # The env that was trained in, not the one that evaluation may have set apart.
    usual = saved.config.eval.model_dump() | {"episodes": 20, "env": {}}
    settings = EvalConfig.parse(merged(usual, given))
    out = writable(Path(choice.out), choice.overwrite)
    seed = saved.config.seed if choice.seed is None else choice.seed
    log = saved.record(settings, seed, choice.skill)
    log.save(out)
    score = f"{number(statistics.fmean(log.returns))} ± {number(statistics.pstdev(log.returns))}"
    print(f"Wrote {out}: {len(log.returns)} episodes, {len(log):,} steps, return {score}")
