"""Help texts, and the argument handling that commands share."""

import os
from pathlib import Path

from rlx.utils.errors import UsageError, nearest

OVERVIEW = """\
rlx trains deep reinforcement learning agents on Gymnasium envs.

  rlx train algo=sac env=HalfCheetah    train one run
  rlx train -m algo=sac,td3 seed=0,1    train a sweep
  rlx resume PATH [KEY=VALUE...]        continue a run, sweep or study, exactly where it was
  rlx eval RUN... [KEY=VALUE...]        score policies, record a video, or watch one
  rlx report PATH...                    compare runs across seeds
  rlx tune algo=ppo env=CartPole        search hyperparameters
  rlx export RUN out=policy.onnx        write a standalone policy
  rlx collect RUN out=demos.npz         record a policy's episodes as demonstrations
  rlx list [algos|envs|runs]            list the algorithms, envs or runs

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
  preset=none                leave out the settings tuned for this env
  preset=paper               the published settings, in place of rlx's defaults
  preset=fast                for SAC: the most return per second
  init_from=RUN              start from another run's weights
  demos=PATH                 demonstrations: an npz file, a folder of them, or a Minari dataset
  teacher=RUN                the run that algo=distill or distill_q learns from
  eval.stop_at=RETURN        finish once an evaluation reaches it
  env.schedules.NAME=linear:0:1:50%
                             a curriculum for an attribute of the env
  callbacks=[module:Name]    classes with on_log or on_eval
  hydra.run.dir=DIR          the run's folder, instead of one under outputs/

  --cfg job                  print every key with its value, and exit
  -m, --multirun             sweep over comma-separated values, in hydra.sweep.dir. In an
                             existing sweep, only the new jobs run
      jobs=2                 how many run at a time
      hydra/launcher=slurm   or ray: run them on a cluster
      --dry-run              check and list them, and exit
  --config-dir DIR           also look for configs in DIR
  --hydra-help               Hydra's other flags""",
    "resume": """\
rlx resume PATH [KEY=VALUE...]

Continues the run in PATH from its latest checkpoint. PATH may also be a checkpoint's folder; one
older than the latest forks a new run. steps=2e6 extends a run. An override that cannot take effect
is refused. hydra.run.dir=DIR forks into DIR, and leaves PATH as it is.

If PATH is a sweep, finished jobs are skipped, and the overrides go to every job; jobs=N may change.
If it is a study, trials= and jobs= may change.""",
    "report": """\
rlx report PATH... [KEY=VALUE...] [--json]

Finds the runs under each PATH, groups them by the settings that differ, and gives each group's mean
and IQM over seeds, with bootstrap intervals.

  out=DIR                    for report.html, the figures and the tables; by default PATH/report
  metric=eval/return         any logged key, or several with commas; higher counts as better
  group_by=algo,algo.lr      group by these keys alone
  ignore=steps,model         let runs of one group differ in these keys
  format=pdf                 or svg or png: curves.pdf, for a paper
  width=3.25                 of that figure, in inches
  'labels={sac: SAC}'        other names for groups and tasks
  title=  xlabel=  ylabel=
  x=steps                    or updates, time or training_time
  smooth=5                   average the last 5 points; 0.9 is an exponential average
  --json                     print one JSON document alone""",
    "tune": """\
rlx tune algo=ALGO env=ENV [KEY=VALUE...] [KEY=RANGE...]

  'algo.lr=tag(log,interval(1e-4,1e-2))'  'algo.epochs=int(interval(2,20))'  algo.gamma=0.9,0.99
                             ranges; with none, the algorithm's own are searched
  trials=30  seeds=2         how many settings to try, and on how many seeds each
  jobs=1                     how many trials run at a time
  prune=true                 end a trial that falls below the median
  reach=5000                 minimise the seconds to this return, not maximise the last one
  rescore=5                  fresh seeds for the best and the starting settings
  hydra.sweep.dir=DIR        the study's folder, instead of one under outputs/studies/
  --dry-run                  check the ranges, and exit

Any other key of rlx train stays fixed.""",
    "export": """\
rlx export RUN [KEY=VALUE...]

  out=RUN/policy.onnx        the suffix picks the format: .onnx, or .pt2 for torch.export
  checkpoint=latest          or best, or a step""",
    "collect": """\
rlx collect RUN [KEY=VALUE...]

  out=demos.npz              an existing file is refused, unless overwrite=true
  episodes=20
  skill=N                    of a DIAYN run; by default the episodes cycle through all
  checkpoint=latest          or best, or a step
  seed=0  deterministic=true  max_steps=1000  env_state=fresh
                             each defaults to the run's own setting for evaluation
  env.kwargs.NAME=VALUE      env settings that differ from training's""",
    "eval": """\
rlx eval RUN... [KEY=VALUE...] [--json]

With a sweep, several runs, or several values such as env.kwargs.g=8,10,12, it scores each run on
each variant, stores the scores with the runs, and prints a table. rlx report shows it too.

  checkpoint=latest          or best, or a step
  episodes=10  seed=0  deterministic=true  max_steps=1000  env_state=fresh
                             each defaults to the run's own setting
  env.kwargs.NAME=VALUE      env settings that differ from training's
  video=true                 record one episode, or video_episodes=N, to RUN/videos or out=FILE
  skill=N                    of a DIAYN run; by default each is scored and recorded
  window=true                watch the episodes
  --json                     print one JSON document alone""",
    "list": """\
rlx list [algos|envs|runs] [--json]

  algos [--config-dir DIR]   each algorithm, with the actions and add-ons it takes
  envs                       the registered envs, and which have tuned presets
  runs [FOLDER...]           each run under outputs/ or FOLDER, with its status and score""",
}


_TRUST = """

A stored config names Python modules, which this command imports and runs. It lists those that are
not rlx's first. Use only runs that you trust as you would their code."""
COMMANDS |= {name: COMMANDS[name] + _TRUST for name in ("resume", "eval", "export", "collect")}


def split_paths(arguments: list[str]) -> tuple[list[Path], list[str]]:
    """The folders that a command names, wherever they stand, and the other arguments."""
    is_folder = os.path.isdir  # Unlike pathlib's, it takes a text of any length.
    paths = [a for a in arguments if not a.startswith("-") and ("=" not in a or is_folder(a))]
    return [Path(a).expanduser() for a in paths], [a for a in arguments if a not in paths]


def split_path(arguments: list[str], command: str) -> tuple[Path, list[str]]:
    paths, others = split_paths(arguments)
    if not paths:
        raise UsageError(f"rlx {command} needs a run's folder. `rlx list runs` shows them.")
    if len(paths) > 1:
        raise UsageError(f"rlx {command} takes one folder, and key=value. What is '{paths[1]}'?")
    return paths[0], others


def options(arguments: list[str], *keys: str) -> dict[str, str]:
    """The values of `keys` as typed, so that a path needs no inner quotes."""
    given = {key: value for key, _, value in (argument.partition("=") for argument in arguments)}
    for key, value in given.items():
        if key not in keys:
            hint = nearest(key, [*keys, "--json"]) or f" It takes {', '.join(keys)}."
            raise UsageError(f"This command takes no {key}.{hint}")
        if not value:
            raise UsageError(f"{key}= needs a value.")
    return given


def split_flag(arguments: list[str], flag: str) -> tuple[bool, list[str]]:
    return flag in arguments, [argument for argument in arguments if argument != flag]
