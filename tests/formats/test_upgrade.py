"""What a later release adds leaves stored runs, sweeps and studies as they were."""

import shutil
from pathlib import Path

import pytest
import torch

import rlx
from rlx.agents.sac import SAC
from rlx.config import compose
from rlx.reports.runs import read_runs
from rlx.runs import upgrade
from rlx.runs.upgrade import AddedKey, upgraded
from rlx.tuning.study import Study, StudyFolder
from rlx.utils.imports import locate
from rlx.utils.nested import dotted
from tests.formats.write import HERE, copy_run
from tests.golden.trajectory import assert_follows
from tests.golden.write import HERE as GOLDEN
from tests.helpers import assert_same_run, record, resume, rows, small, train


def test_a_key_goes_only_to_the_classes_that_have_it_also_in_a_student(monkeypatch):
    keys = [AddedKey("algo.optimizer.new", 1, ("A",)), AddedKey("addon.x.new", [2], ("X",))]
    monkeypatch.setattr(
        upgrade, "ADDED_KEYS", [*keys, AddedKey("env.new", None), AddedKey("new", 3)]
    )
    student = {"_target_": "A", "optimizer": {}}
    old = {"algo": {"_target_": "B", "optimizer": {}, "student": student}, "addon": {}, "env": {}}
    before = dotted(old)
    changes = {key: value for key, value in dotted(upgraded(old)).items() if key not in before}
    assert changes == {"algo.student.optimizer.new": 1, "env.new": None, "new": 3}
    assert dotted(old) == before
    assert upgraded({"addon": {"x": {"_target_": "X"}}, "new": 4}) == {
        "addon": {"x": {"_target_": "X", "new": [2]}},
        "new": 4,
    }


@pytest.fixture
def stored_before_a_key(monkeypatch):
    """Stores as if `env.action_repeat` did not exist yet. It then comes, with a default of 2."""

    def strip(tree):
        if isinstance(tree, dict) and "preprocess" in tree:
            return {key: value for key, value in tree.items() if key != "action_repeat"}
        return {key: strip(value) for key, value in tree.items()} if type(tree) is dict else tree

    def stripping(function, index):
        return lambda *given: function(*given[:index], strip(given[index]), *given[index + 1 :])

    with monkeypatch.context() as patch:
        for name, index in [
            ("rlx.runs.folder.json_bytes", 0),
            ("rlx.trainer.loop.write_checkpoint", 2),
            ("rlx.jobs.execute.write_config", 1),
        ]:
            patch.setattr(name, stripping(locate(name, name), index))
        train("dqn", "steps=120", folder="runs/old", stop_at=60)
    for name in ("run.json", "config.yaml"):
        assert "action_repeat" not in Path("runs/old", name).read_text()
    added = [*upgrade.ADDED_KEYS, AddedKey("env.action_repeat", 1)]
    monkeypatch.setattr(upgrade, "ADDED_KEYS", added)
    default_to(monkeypatch, 2)


def default_to(monkeypatch, repeat):
    job = compose.TrainCommand._job

    def with_another_default(command, config, folder):
        if not any("action_repeat" in text for text in config.hydra.overrides.task):
            config.env.action_repeat = repeat
        return job(command, config, folder)

    monkeypatch.setattr(compose.TrainCommand, "_job", with_another_default)


def test_a_run_from_before_a_key_goes_on_as_it_began_and_groups_with_its_like(stored_before_a_key):
    def groups():
        return {str(sorted(run.settings.items())) for run in read_runs([Path("runs")], None)[0]}

    same = train("dqn", "steps=120 env.action_repeat=1", folder="runs/new")
    assert len(groups()) == 1
    assert rlx.load("runs/old").step == 60
    with pytest.raises(rlx.UsageError, match="action_repeat: 1 there, 2 here"):
        train("dqn", "steps=120 env.action_repeat=2", folder="runs/old")
    train("dqn", "steps=120", folder="runs/old")  # The command that a scheduler repeats.
    assert_same_run("runs/old", same.path)
    assert record("runs/old")["resumes"][0]["changed"] == {}
    train("dqn", "steps=120", folder="runs/default")
    assert len(groups()) == 2


def test_a_study_from_before_a_key_keeps_its_old_value_unless_it_is_searched(monkeypatch):
    shutil.copytree(HERE / "1" / "study", "study")
    monkeypatch.setattr(
        upgrade, "ADDED_KEYS", [*upgrade.ADDED_KEYS, AddedKey("env.action_repeat", 1)]
    )
    default_to(monkeypatch, 2)
    study = Study(folder := StudyFolder(Path("study")), folder.record())
    jobs = study.job([]), study.job(["env.action_repeat=3"])
    assert [job.values["env"]["action_repeat"] for job in jobs] == [1, 3]


def test_a_run_from_before_an_attribute_and_a_rate_resumes_if_the_class_says_so(monkeypatch):
    usual = SAC.__init__

    def with_more(self, *arguments):
        usual(self, *arguments)
        self.newer = torch.ones(2)
        self.rates.add("newer", "linear:240:0")

    monkeypatch.setattr(SAC, "__init__", with_more)
    copy_run("1/sac")
    with pytest.raises(rlx.UsageError, match=r"no SAC\.newer"):
        resume("run")
    monkeypatch.setattr(SAC, "added", ("newer",))
    assert_follows(resume("run", stop_at=120).path, GOLDEN / "resumed/1/sac.npz")
    assert rows("run")[-1]["rate/newer"] == pytest.approx(120, abs=5)


def test_each_scheduled_key_of_an_add_on_may_change_on_resume():
    options = "env=tests.games:Dot addon=atc model.vision.channels=[2] addon.atc.batch_size=4"
    arguments = small("dqn", options, "addon.atc.hidden=[2] steps=80 log.every=40")
    rlx.train(*arguments, "hydra.run.dir=run", callback=lambda row: False)
    with pytest.raises(rlx.UsageError, match="batch_size cannot change"):
        resume("run", "addon.atc.batch_size=8")
    resume("run", "addon.atc.update_ratio=0.5")
    assert rows("run")[-1]["rate/atc_update_ratio"] == 0.5
