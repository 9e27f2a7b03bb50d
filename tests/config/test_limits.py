"""A size that cannot work is refused at once, by its key and its limit."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from rlx.config.compose import TrainCommand
from rlx.core import limits
from rlx.reports.grouping import split
from tests.helpers import RLX, ROOT, small

SIZES = [
    ("model.hidden=[1e6,1e6]", r"can use [\d.,]+ GB more. Lower model.hidden"),
    ("model.hidden=[" + ",".join(["30000"] * 2000) + "]", r"Lower model.hidden"),
    ("algo.batch_size=1e10", r"A batch of 10,000,000,000 .* GB more. Lower algo.batch_size"),
    ("env.frame_stack=1e9", "env.frame_stack=1,000,000,000 is above its limit of 10,000"),
    ("env.num_envs=1e6", "env.num_envs=1,000,000 is above its limit of 100,000"),
    ("threads=1000000", "threads=1,000,000 is above its limit"),
    ("-m seed=range(1000000)", "range of seed .* limit of 20,000"),
    ("-m seed=range(1000) algo.gamma=range(0,1,0.001)", "algo.gamma, seed gives 1,000,000 jobs"),
    ("env.kwargs.x=" + "[" * 2000 + "]" * 2000, "env.kwargs.x is nested deeper than the limit"),
    ("--config-dir=conf env=deep", r"deep\.yaml: .* limit of 32 levels"),
    ("--config-dir=conf env=alias", r"alias\.yaml: the alias \*a stands for a value that contains"),
    ("--config-dir=conf env=laughs", r"laughs\.yaml: .* limit of 200,000"),
    ("--config-dir=conf env=circle", "includes itself"),
    ("--config-dir=conf env=echo", "Recursive interpolation"),
]
IDS = [options[:40] for options, _ in SIZES]


@pytest.fixture
def _files():
    laughs = [f"  k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 9)}]" for n in range(1, 12)]
    files = {
        "deep": "kwargs: {x: " + "[" * 2000 + "]" * 2000 + "}",
        "alias": "kwargs: &a {x: *a}",
        "laughs": "\n".join(["kwargs:", "  k0: &k0 ha", *laughs]),
        "circle": "defaults: [circle]",
        "echo": "id: ${env.id}",
    }
    Path("conf/env").mkdir(parents=True)
    for name, text in files.items():
        Path(f"conf/env/{name}.yaml").write_text(text)


@pytest.mark.usefixtures("_files")
@pytest.mark.parametrize(("options", "message"), SIZES, ids=IDS)
def test_it_is_refused_by_name(options, message, cli, monkeypatch):
    monkeypatch.setattr("rlx.builders.sizes.usable_memory", lambda: 10**9)
    status, _, err = cli("train wandb.mode=disabled", options)
    assert (status, bool(re.search(message, err)), "Traceback" in err) == (2, True, False), err


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="ulimit -v")
@pytest.mark.usefixtures("_files")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        *SIZES,
        ("model.hidden=[20000,20000]", "Lower model.hidden"),
        ("env.num_envs=50000", "Lower env.num_envs"),
        ("buffer.capacity=1e8 steps=1e8", "Lower buffer.capacity"),
    ],
    ids=[*IDS, "networks", "envs", "buffer"],
)
def test_also_within_seconds_and_four_gigabytes(options, message):
    limited = ["sh", "-c", 'ulimit -v 4000000 && exec timeout 30 "$@"', "sh"]
    command = [*limited, *RLX, "train", "wandb.mode=disabled", *options.split()]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, bool(re.search(message, result.stderr))) == (2, True), result.stderr


def test_the_manual_states_each_limit():
    page = (ROOT / "docs" / "configuration.md").read_text()
    for key, limit in limits.LIMITS.items():
        assert re.search(rf"`{key}`.*\| {limit:,} \|", page), key
    for limit in (limits.MOST_JOBS, limits.MOST_NESTING, limits.MOST_VALUES):
        assert f"| {limit:,} |" in page


def test_a_large_sweep_composes_and_builds_only_a_few_of_its_jobs(cli, monkeypatch):
    small("ppo")  # It composes the recipe once, to see its keys.
    composed, built, compose = [], [], TrainCommand._compose
    monkeypatch.setattr(TrainCommand, "_compose", lambda *a: composed.append(a) or compose(*a))
    monkeypatch.setattr("rlx.jobs.execute.dry_run", lambda plan, _: built.append(plan.values))
    gammas = ",".join(str(0.5 + n / 1000) for n in range(50))
    status, out, _ = cli("train --dry-run", small("ppo", f"seed=0,1 algo.gamma={gammas}"))
    assert (status, len(out.splitlines()), len(composed)) == (0, 100, 2)
    assert [values["algo"]["gamma"] for values in built] == [0.5, 0.549]
    _, _, err = cli("train --dry-run", small("ppo", f"algo.gamma={gammas},2,3"))
    assert "algo.gamma=2: should be less" in err  # A job that is not built is still checked.


def test_grouping_takes_time_in_proportion_to_the_groups():
    def lines_run(count):
        settings = [{"k": "1", "name": "a", "x": str(x)} for x in range(count)]
        events, before = [], sys.gettrace()

        def trace(frame, event, argument):
            events.append(event)
            return trace

        sys.settrace(trace)
        try:
            assert len(split(settings, dict, "name")) == count
        finally:
            sys.settrace(before)
        return len(events)

    assert lines_run(2000) < 11 * lines_run(200)
