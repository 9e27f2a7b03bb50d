"""Another commit of this repository, to measure beside the working tree."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).absolute().parent.parent


def checked_out(commit: str, folder: Path) -> Path:
    """`folder`, from which PYTHONPATH imports that commit's rlx."""
    archive = subprocess.check_output(["git", "archive", commit, "rlx", "conf"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    (folder / "conf").rename(folder / "rlx" / "conf")  # Where an installation has it.
    return folder
