"""A report's options, and its files for a paper."""

import csv
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import rlx
from rlx.reports import atari, latex, stats
from tests.reports.test_report import fake_run

ODD = r"R&D_1 100% #2 {x} $y$ \input{none} ~^ <a|b> [c] é λ ± 中"
extended = pytest.mark.extended


@pytest.fixture
def runs():
    for algo, scores in {"sac": (30, 90), "td3": (3, 9)}.items():
        for seed, score in enumerate(scores):
            fake_run(f"r/{algo}{seed}", score, f"seed={seed}", algo=algo)


def table(path, **where):
    rows = csv.DictReader(Path(path).read_text().splitlines())
    return [row for row in rows if where.items() <= row.items()]


def numbers(rows, *columns):
    return [[float(row[column]) for row in rows] for column in columns]


@pytest.mark.usefixtures("runs")
def test_curves_csv_has_each_runs_points_and_each_groups_mean_and_interval():
    rlx.report("r", out="o")
    own = table("o/curves.csv", settings="sac", kind="run", seed="1")
    assert numbers(own, "step", "value") == [[100, 200, 300], [30, 60, 90]]
    mean = table("o/curves.csv", settings="sac", kind="mean")
    expected = [[20, 40, 60], [10, 20, 30], [30, 60, 90], [2, 2, 2]]
    assert numbers(mean, "value", "low", "high", "seeds") == expected


@extended
@pytest.mark.usefixtures("runs")
@pytest.mark.parametrize(("smooth", "values"), [(2, [20, 30, 50]), (0.5, [20, 100 / 3, 340 / 7])])
def test_smoothing_changes_the_mean_curve_and_no_score(smooth, values):
    report = rlx.report("r", out="o", smooth=smooth, x="time")
    mean = table("o/curves.csv", settings="sac", kind="mean")
    assert numbers(mean, "x", "value") == [[1, 2, 3], pytest.approx(values)]
    assert numbers(table("o/curves.csv", kind="run", run="r/sac1"), "value") == [[30, 60, 90]]
    assert report["tasks"][0]["groups"][0]["mean"]["value"] == 60


@extended
@pytest.mark.usefixtures("runs")
@pytest.mark.parametrize(("option", "points"), [("", 234), ("width=6.75", 486)])
def test_a_papers_figures_have_a_columns_width_and_the_users_words(option, points, cli):
    words = ["labels={sac: Ours $x$}", "title=My_title", "xlabel=Samples", "ylabel=Score"]
    assert cli("report r out=o format=pdf,svg,png metric=eval/return", words, option)[0] == 0
    for name in ("curves", "profiles"):
        pdf = Path(f"o/{name}.pdf").read_bytes()
        assert float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", pdf)[1]) == points
        assert b"/Type3" not in pdf  # Publishers refuse those fonts.
    svg = Path("o/curves.svg").read_text()
    assert all(text in svg for text in ("Ours $x$", "td3", "My_title", "Samples", "Score"))


@extended
@pytest.mark.usefixtures("runs")
def test_several_metrics_are_reported_together():
    report = rlx.report("r", out="o", metric=["eval/return", "train/return"])
    assert report["other_metrics"][0]["tasks"][0]["groups"][0]["mean"]["value"] == -3
    for name in ("curves", "results"):
        assert {row["metric"] for row in table(f"o/{name}.csv")} == {"eval/return", "train/return"}


@pytest.mark.usefixtures("runs")
def test_the_latex_table_has_the_means_with_the_best_in_bold():
    rlx.report("r", out="o", labels={"sac": "A_1 & 5%"})
    text = Path("o/results.tex").read_text()
    assert r"A\_1 \& 5\% & 2 & $\mathbf{60.00}$ {\footnotesize $[30.00, 90.00]$} \\" in text
    assert r"td3 & 2 & $6.00$ {\footnotesize $[3.00, 9.00]$} \\" in text


@pytest.mark.parametrize(
    ("estimate", "cell"),
    [
        ((499.6, 499.2, 499.9), "499.6 499.2 499.9"),
        ((0, -0.001, 0.001), "0.00000 -0.00100 0.00100"),
        ((1e-17, -0.5, 0.5), "0.000 -0.500 0.500"),
        ((500, 500, 500), "500 500 500"),
        ((12345.6, None, None), "12346"),
    ],
)
def test_a_cell_has_the_decimals_that_its_interval_needs(estimate, cell):
    (text,) = latex._cells([stats.Estimate(*estimate)], None)
    assert re.findall(r"[-\d.]+", text) == cell.split()


def finish_early(folder):
    record = json.loads((file := Path(folder, "run.json")).read_text())
    file.write_text(json.dumps(record | {"finished_by": "eval.stop_at", "budget": 600}))


def test_runs_that_finish_early_keep_their_value_and_the_table_has_their_steps():
    for seed, points in enumerate([2, 6]):
        fake_run(f"r/{seed}", 100, f"seed={seed}", points=points)
        fake_run(f"r/td3{seed}", 1, f"seed={seed}", algo="td3", points=points + 1)
        finish_early(f"r/{seed}")
    report = rlx.report("r", out="o", smooth=2)
    assert report["tasks"][0]["groups"][0]["finished_early"] == 1  # The other used its budget.
    assert float(table("o/curves.csv", settings="sac", kind="mean")[-1]["high"]) == 100
    text = Path("o/results.tex").read_text()
    assert r"& $400$ {\footnotesize $[200, 600]$} \\" in text
    assert r"& $500$ \\" in text


def test_every_letter_is_escaped_to_ascii_with_balanced_braces():
    for letter in map(chr, range(0x3000)):
        text = re.sub(r"\\[{}$%&#_]", "", latex.escaped(letter))
        assert text.isascii()
        assert (text.count("{"), text.count("$") % 2) == (text.count("}"), 0)
        assert not set(text) & set("%&#_")


@extended
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.usefixtures("runs")
def test_the_table_compiles_alone_and_in_a_paper_whatever_its_labels():
    rlx.report("r", out=".", format="pdf", labels={"sac": ODD, "td3": "[1] *"})
    Path("paper.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{graphicx}\begin{document}"
        r"\noindent\includegraphics{curves.pdf}\begin{table}\input{results.tex}\caption{A}\end{table}"
        r"\typeout{The paper goes on.}\end{document}"
    )
    for name in ("results", "paper"):
        command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", name]
        done = subprocess.run(command, capture_output=True, text=True)
        assert (done.returncode, Path(f"{name}.pdf").exists()) == (0, True), done.stdout
    assert "The paper goes on." in done.stdout
    assert not re.search(r"Overfull \\hbox \(\d\d", done.stdout)


def test_labels_join_keep_what_tells_them_apart_and_set_the_order():
    for number, changes in enumerate(["algo.tau=0.1", "algo.tau=0.2", "algo.tau=0.3"]):
        fake_run(f"r/{number}", number, changes)
    fake_run("r/td3", 1, algo="td3")
    labels = {"td3": "Z", "sac": "SAC", "algo.tau=0.1": "(slow)", "eval/return": "Score"}
    rlx.report("r", out="o", labels=labels, metric="eval/return,train/return")
    names = re.findall(r"^(.*?) & ", Path("o/results.tex").read_text(), re.MULTILINE)
    assert names[:5] == ["Score", "Z", "SAC (slow)", "SAC algo.tau=0.2", "SAC algo.tau=0.3"]


def test_a_profile_is_the_share_of_runs_above_each_score_with_tasks_weighted_alike():
    tasks = [np.array([0.0, 1]), np.array([1.0, 2, 2, 3])]
    shares, (low, high) = stats.profile(tasks, np.array([-1, 0, 1, 2, 3]))
    assert shares.tolist() == [1, 0.75, 0.375, 0.125, 0]
    assert (low[1], high[1]) == (0.5, 1)


@extended
def test_atari_scores_are_also_human_normalised(cli):
    fake_run("r/0", 14.6, "env.id=ALE/Pong-v5", algo="dqn")  # The human's score.
    fake_run("r/1", 1.7, "env.id=BreakoutNoFrameskip-v4", algo="dqn")  # The random player's.
    fake_run("r/2", 500, "env.id=CartPole-v1", algo="dqn")
    report = json.loads(cli("report r --json")[1])
    assert [task["groups"][0]["human_normalized"] for task in report["tasks"]] == [1, 0, None]
    assert report["human_normalized"]["groups"][0]["mean"]["value"] == 0.5
    assert atari.human_range({"env.id": "ALE/Pong-v5", "env.kwargs.mode": "1"}) is None


@pytest.mark.usefixtures("runs")
@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("format=jpg", "pdf"),
        ("lables={a: b}", "Did you mean"),
        ("labels={ppo: PPO}", "no group or task has 'ppo'"),
        ("labels={sac: A, td3: A}", "would be called 'A'"),
        ("labels=sac", "needs a new name"),
        ("smooth=2.5", "a number of points"),
        ("x=epochs", "steps"),
        ("group_by=algo.gama", "Did you mean 'algo.gamma'"),
        ("ignore=stesp", "Did you mean 'steps'"),
    ],
)
def test_an_option_that_cannot_work_is_refused(option, message, cli):
    status, _, err = cli("report r", [option])
    assert (status, Path("r/report").exists()) == (2, False)
    assert message in err
