import csv
import json
import time
from html.parser import HTMLParser
from pathlib import Path

import pytest

from rlx.config import overrides
from rlx.reports.comparison import compare
from tests.helpers import defaults, resume, rows, train


def fake_run(folder, score, changes="", status="finished", algo="sac", points=3):
    """Only what a report reads, with a curve that rises to `score`."""
    config = overrides.apply(
        defaults(algo), changes.split() if isinstance(changes, str) else changes
    )
    record = {"format": 1, "status": status, "step": 100 * points, "resumes": []}
    Path(folder).mkdir(parents=True)
    Path(folder, "run.json").write_text(
        json.dumps(record | {"config": config, "started_with": config})
    )
    with Path(folder, "metrics.jsonl").open("w") as file:
        for n in range(1, points + 1):
            row = {"step": 100 * n, "time/elapsed": n, "train/return": -n} | {
                f"loss/{k}": 0.1234567 for k in range(12)
            }
            evaluation = (
                {"eval/return": score * n / points} if n % max(1, points // 100) == 0 else {}
            )
            file.write(json.dumps(row | evaluation) + "\n")


def summary(section):
    return [
        (g.label, len(g.counted()), g.mean and g.mean.value, g.left_out()) for g in section.groups
    ]


def test_only_seeds_are_averaged_and_only_finished_ones():
    fake_run("r/a", 1, "seed=0")
    fake_run("r/b", 3, "seed=1 steps=1e6 algo.lr='3e-4' threads=2 log.every=5 wandb.group=x")
    fake_run("r/c", 1, "seed=0")
    fake_run("r/d", 99, "seed=2", status="failed")
    fake_run("r/e", 99, "seed=3", status="running")
    fake_run("r/f", 10, "seed=0 model.hidden=[8,8]")
    fake_run("r/g", 5, "seed=0", algo="td3")
    fake_run("r/h", 99, "seed=0", algo="ppo", status="stopped")
    (task,) = compare([Path("r"), Path("r/a").absolute()]).tasks
    assert summary(task) == [
        ("sac model.hidden=[8,8]", 1, 10, ""),
        ("td3", 1, 5, ""),
        ("sac model.hidden=[256,256]", 2, 2, "1 failed, 1 killed, 1 repeated seed"),
        ("ppo", 0, None, "1 stopped"),
    ]


def test_each_env_setting_is_a_task_and_the_summary_scales_them():
    for algo, scores in {"sac": [(0, 10), (3000, 5000)], "td3": [(5, 5), (1000, 1000)]}.items():
        for env, pair in zip(["", "env.kwargs.g=2"], scores, strict=True):
            for seed, score in enumerate(pair):
                fake_run(f"r/{algo}{env}{seed}", score, f"seed={seed} {env}", algo=algo)
    result = compare([Path("r")])
    assert [task.title for task in result.tasks] == [
        "HalfCheetah-v5",
        "HalfCheetah-v5 env.kwargs.g=2",
    ]
    assert summary(result.overall) == [("sac", 4, 0.625, ""), ("td3", 4, 0.25, "")]
    assert result.overall.pairs[0][2].value == 0.75
    assert result.overall.groups[1].against_best.value == 0.25


def test_a_run_that_changed_on_the_way_is_no_seed_of_one_that_did_not():
    constant = "algo.lr=1e-3 checkpoint.every=100 checkpoint.keep=9"
    plain = train("sac", constant, folder="r/plain")
    train("sac", constant, "seed=1 algo.lr=0.5", folder="r/changed", stop_at=1)
    resume("r/changed", "algo.lr=1e-3")
    train("sac", constant, "seed=2 steps=100", folder="r/extended")
    extended = resume("r/extended", "steps=240")
    resume("r/plain/checkpoints/100")
    groups = {group.label: group for group in compare([Path("r")]).tasks[0].groups}
    assert groups.keys() == {
        "sac algo.lr=0.001",
        "sac algo.lr=0.5>0.001@60",
        "sac algo.lr=0.001 forked_at=100",
    }
    scores = [rows(run.path)[-1]["eval/return"] for run in (plain, extended)]
    assert groups["sac algo.lr=0.001"].scores[0].tolist() == scores


def test_a_score_from_earlier_in_a_run_is_not_taken_for_its_final_one():
    train("ppo", "steps=100")
    resume("run", "steps=120", "eval.every=0")
    (group,) = compare([Path("run")], "eval/return").tasks[0].groups
    assert (group.mean, group.left_out()) == (None, "1 without a final value")


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.sources += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_names_stay_text_in_html_csv_png_and_the_terminal(cli):
    names = ["<script>alert(1)</script>", "=HYPERLINK(1)", r"$\frac$ [/bold]", "_hidden"]
    for number, name in enumerate(names):
        fake_run(f"r/<b>{number}", -1, [f"algo.name='{name}'", "env.id='@SUM(1)<i>'"])
    status, out, _ = cli("report r out=o")
    page = Page(Path("o/report.html").read_text())
    assert status == 0
    assert not page.tags & {"script", "b", "i"}
    assert all(name in page.text and name in out for name in names)
    assert [source[:22] for source in page.sources] == ["data:image/png;base64,"] * 2
    table = list(csv.DictReader(Path("o/results.csv").read_text().splitlines()))
    assert "'=HYPERLINK(1)" in [row["settings"] for row in table]
    assert {(row["task"], row["mean"]) for row in table} == {("'@SUM(1)<i>", "-1.0")}
    assert Path("o/curves.png").read_bytes().startswith(b"\x89PNG")


def test_json_stands_alone_and_any_metric_can_be_chosen(cli):
    for seed in range(2):
        fake_run(f"r/{seed}", seed, f"seed={seed}")
    (group,) = json.loads(cli("report --json r")[1])["tasks"][0]["groups"]
    assert (group["mean"], group["seeds"]) == ({"value": 0.5, "low": 0, "high": 1}, 2)
    assert (
        json.loads(cli("report r metric=train/return --json")[1])["tasks"][0]["groups"][0]["iqm"][
            "value"
        ]
        == -3
    )
    assert group["steps"] == 300
    assert Path("r/report/report.html").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("r metric=eval/retrun", "Did you mean 'eval/return'"),
        ("nowhere", "no folder"),
        ("empty", "no runs"),
        ("", "needs the folders"),
    ],
)
def test_a_report_refuses_by_name(line, message, cli):
    fake_run("r/0", 1)
    Path("empty").mkdir()
    status, _, err = cli("report", line)
    assert (status, message in err) == (2, True)


def test_damaged_runs_are_reported_and_the_rest_compared(cli):
    for seed in range(3):
        fake_run(f"r/{seed}", 1, f"seed={seed}")
    Path("r/0/run.json").write_text("{")
    Path("r/run.json").write_text('{"format": "another tool"}')
    Path("r/1/metrics.jsonl").unlink()
    with Path("r/2/metrics.jsonl").open("a") as file:
        file.write('{"step": 400, "eval/return": 9')
    status, out, err = cli("report r")
    assert (status, "Skipped r/0" in err, "1 without a final value" in out) == (0, True, True)
    assert compare([Path("r")]).tasks[0].groups[0].mean.value == 1


@pytest.mark.slow
def test_a_report_on_200_long_runs_takes_seconds(cli):
    for number in range(200):
        fake_run(
            f"r/{number}",
            number,
            f"seed={number % 5} algo.tau={number // 5 % 10 + 1}e-3 env.id=E{number // 50}",
            points=1000,
        )
    began = time.process_time()
    assert cli("report r")[0] == 0
    assert time.process_time() - began < 20
