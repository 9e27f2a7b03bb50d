"""Tests rlx on the oldest and the newest core dependencies that it accepts: `make test-versions`.

Each gets an environment of its own, with several gigabytes of torch.
"""

import argparse
import re
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).absolute().parent.parent
TESTS = [
    "tests/test_versions.py",
    "tests/utils/test_threads.py::test_a_compiled_step_gives_the_same_bits_on_any_number_of_threads",
    "tests/jobs/test_platforms.py",
    "tests/loggers/test_wandb_server.py",
]


def floors() -> dict[str, str]:
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    return dict(re.findall(r"(?m)^([\w-]+)\S*?>=([\d.]+)", "\n".join(needed)))


def passes(end: str, folder: Path) -> bool:
    python = folder / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    wanted = [f"{name}=={floor}" if end == "oldest" else name for name, floor in floors().items()]
    install = ["install", "--quiet", "--upgrade", "--editable", ".", "pytest", "hypothesis"]
    subprocess.run([python, "-m", "pip", *install, *wanted], cwd=ROOT, check=True)
    listed = subprocess.check_output([python, "-m", "pip", "list", "--format=freeze"], text=True)
    core = [line for line in listed.lower().split() if line.partition("==")[0] in floors()]
    print(f"The {end}:", *core, flush=True)
    chosen = ["-m", "versions or not slow"]
    return subprocess.run([python, "-m", "pytest", "-q", *chosen, *TESTS], cwd=ROOT).returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ends", nargs="+", choices=["oldest", "newest"])
    parser.add_argument("--environments", type=Path, default=ROOT / ".venv" / "versions")
    options = parser.parse_args()
    ends = options.ends or ["oldest", "newest"]
    if failed := [end for end in ends if not passes(end, options.environments.absolute() / end)]:
        raise SystemExit(f"rlx fails on the {' and the '.join(failed)} versions.")


if __name__ == "__main__":
    main()
