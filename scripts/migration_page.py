"""Rewrites docs/migration.md from the table that also answers these names on the command line."""

from pathlib import Path

from rlx.utils.other_libraries import ENTRIES, Entry

PAGE = Path(__file__).parent.parent / "docs" / "migration.md"
INTRODUCTION = """\
# Coming from Stable-Baselines3 or CleanRL

These are the arguments of Stable-Baselines3 2.9 and of CleanRL's scripts. If you type one, rlx
answers with its own key. `python scripts/migration_page.py` writes this page.

`gamma`, `tau`, `batch_size`, `learning_starts` and `gae_lambda` have the same names, after `algo.`;
`seed` and `device` stand alone. To match an experiment, set `preset=paper` and compare the defaults
in the [config reference](reference.md). For example, rlx warms up for 1,000 to 5,000 steps where
SB3 takes 100, and SB3's DQN is `algo.double=false`.

| There | Here |
| --- | --- |
| `SAC(..., env).learn(...)` | [`rlx.train(algo="sac", env=make_env, steps=...)`](python.md) |
| `save`, `load`, `predict` | Runs save by themselves; [`rlx.load(RUN).act(obs)`](python.md) |
| `evaluate_policy` | `rlx.evaluate(RUN)`, or `rlx eval RUN` |
| `BaseCallback`, `env_method`, `set_attr` | [Callbacks](callbacks.md) |
| Editing `train()`, or a copy of a script | [A subclass](changing-an-algorithm.md) |
| `MaskablePPO` | Discrete actions obey [`action_masks()`](environments.md#action-masks). |
"""


def page() -> str:
    header = f"| Stable-Baselines3 | CleanRL | rlx | Note |\n{'| --- ' * 4}|\n"
    tables = [f"## {title}\n\n{header}{''.join(map(row, own))}" for title, own in ENTRIES.items()]
    return "\n".join([INTRODUCTION, *tables])


def row(entry: Entry) -> str:
    names = [", ".join(f"`{name}`" for name in text.split()) for text in entry[:3]]
    return f"| {' | '.join([*names, entry.note])} |\n"


if __name__ == "__main__":
    PAGE.write_text(page())
