"""The names of Stable-Baselines3 and CleanRL are answered with ours."""

import re

import pytest

from rlx.utils.other_libraries import ENTRIES, hint_for
from scripts import config_reference

ALL = [entry for section in ENTRIES.values() for entry in section]


def test_every_name_is_answered_with_a_key_that_exists():
    keys = re.findall(r"^\| `([\w.]+)` \|", config_reference.PAGE.read_text(), re.MULTILINE)
    keys.append("hydra.run.dir")  # Hydra's own.
    for entry in ALL:
        assert not entry.key or any(f"{key}.".startswith(f"{entry.key}.") for key in keys), entry
        for name in f"{entry.sb3} {entry.cleanrl}".split():
            assert (entry.key or entry.note.replace("`", "")) in hint_for(name)


@pytest.mark.parametrize(
    ("line", "answer"),
    [
        ("algo=sac algo.buffer_size=5", "that is buffer.capacity."),
        ("algo=sac learning_rate=1", "that is algo.lr."),
        ("algo=sac algo.ent_coef=0.1", "that is algo.alpha."),
        ("algo=ppo algo.ent_coef=0.1", "that is algo.entropy_coef."),
        ("algo=ppo algo.n_steps=5", "that is algo.rollout_steps."),
        ("algo=dqn algo.n_steps=5", "that is buffer.n_step."),
        ("algo=ppo algo.policy_kwargs.net_arch=[4]", "that is model.hidden."),
        ("algo=ppo --total-timesteps 5", "that is steps."),
        ("algo=sac algo.clip_range=0.1", "which this algorithm and buffer do not have"),
        ("algo=sac algo.use_sde=true", "In rlx that is algo.gsde"),
    ],
)
def test_the_answer_fits_the_algorithm_and_replaces_a_guess(line, answer, cli):
    status, _, err = cli("train", line)
    assert (status, answer in err, "Did you mean" in err) == (2, True, False), err
