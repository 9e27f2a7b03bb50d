"""Help texts, and the argument handling that commands share."""

from pathlib import Path

from rlx.core.errors import UsageError

OVERVIEW = """\
rlx trains deep reinforcement learning agents on Gymnasium envs.

  rlx train algo=sac env=HalfCheetah    train one run
  rlx train -m algo=sac,td3 seed=0,1    train a sweep
  rlx resume RUN [KEY=VALUE...]         continue a run, exactly where it was
  rlx eval RUN [KEY=VALUE...]           score a policy
  rlx list [algos|envs|runs]            show what there is

rlx COMMAND --help says more, and rlx --version gives the version."""

COMMANDS = {
    "train": """\
rlx train [KEY=VALUE...] [FLAGS]

  algo=sac                   see rlx list algos
  env=HalfCheetah            a Gymnasium id, with or without its version; or module:Name
  steps=1e6  minutes=60      the budget in env steps; a wall-clock limit, after which it can resume
  seed=0  env.num_envs=4
  algo.lr=3e-4               a number, or a schedule: linear:3e-4:0
  model.hidden=[256,256]
  device=auto  threads=auto  compile=auto
  preset=none                leave out the settings tuned for this algo and env
  init_from=RUN              start from another run's weights
  hydra.run.dir=DIR          the run's folder, instead of one under outputs/

  --cfg job                  print every key with its value, and exit
  -m, --multirun             sweep over comma-separated values
  --config-dir DIR           also look for configs in DIR
  --hydra-help               Hydra's other flags""",
    "resume": """\
rlx resume PATH [KEY=VALUE...]

Continues the run in PATH from its latest checkpoint. PATH may also be a checkpoint's folder; one
older than the latest forks a new run. steps=2e6 extends a run. An override that cannot take effect
is refused.""",
    "eval": """\
rlx eval RUN [KEY=VALUE...] [--json]

  checkpoint=latest          or best, or a step
  episodes=10  seed=0  deterministic=true  max_steps=1000
                             each defaults to the run's own setting
  env.kwargs.NAME=VALUE      env settings that differ from training's
  --json                     print one JSON document alone""",
    "list": """\
rlx list [algos|envs|runs] [--json]

  algos [--config-dir DIR]   each algorithm, with the actions it takes
  envs                       the registered envs, and which have tuned presets
  runs [FOLDER...]           each run under outputs/ or FOLDER, with its status and score""",
}


def split_path(arguments: list[str], command: str) -> tuple[Path, list[str]]:
    """The run that a command names, wherever it stands, and the other arguments."""
    paths = [a for a in arguments if not a.startswith("-") and ("=" not in a or Path(a).is_dir())]
    if not paths:
        raise UsageError(f"rlx {command} needs a run's folder. `rlx list runs` shows them.")
    others = list(arguments)
    others.remove(paths[0])
    return Path(paths[0]), others


def split_flag(arguments: list[str], flag: str) -> tuple[bool, list[str]]:
    return flag in arguments, [argument for argument in arguments if argument != flag]
