"""A breakpoint in another process gets the terminal or fails. It never hangs."""

import subprocess
from pathlib import Path

import pytest

from tests.helpers import RLX, record, small

pytestmark = pytest.mark.slow
ENV = """
from tests.toys import Constant

class Stopping(Constant):
    stops = True

    def step(self, action):
        if Stopping.stops:
            Stopping.stops = False
            {stop}
        return super().step(action)
"""


def run(options, stop="breakpoint()", typed=""):
    Path("stopping.py").write_text(ENV.format(stop=stop))
    command = [*RLX, "train", *small("ppo", "env=stopping:Stopping steps=40"), *options.split()]
    return subprocess.run(command, input=typed, capture_output=True, text=True, timeout=120)


def test_with_one_job_at_a_time_the_debugger_answers():
    done = run("-m jobs=1 hydra.sweep.dir=s", typed="p self.length * 111\nc\n")
    assert (done.returncode, record("s/0")["status"]) == (0, "finished")
    assert "(Pdb) 555" in done.stdout


@pytest.mark.parametrize(
    ("options", "stop", "advice"),
    [
        ("-m seed=0,1 jobs=2", "breakpoint()", "jobs=1"),
        ("-m seed=0,1 jobs=2", "import pdb; pdb.set_trace()", "jobs=1"),
        ("env.workers=2", "breakpoint()", "env.workers=0"),
    ],
)
def test_elsewhere_it_fails_with_its_line(options, stop, advice):
    done = run(options, stop)
    assert done.returncode != 0
    assert "stopping.py:10" in done.stderr
    assert advice in done.stderr
