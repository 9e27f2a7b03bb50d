"""Downloads the wheels that gpu_node.py needs on a node with no network: `make offline-kit`.

Such a node has torch, NumPy, rich, matplotlib and pytest, and so what those depend on.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).absolute().parent.parent
KIT = ROOT / "offline-kit"
MOST_BYTES = 55_000_000
ON_THE_NODE = {"torch", "numpy", "rich", "matplotlib", "pillow", "packaging"}
# The checks log nothing to W&B, and open no viewer.
UNUSED = {"wandb", "requests", "mujoco_studio", "mujoco_studio_wasm", "websockets"}
FOR_THE_CHECKS = ["cmaes", "hypothesis"]


def name_of(requirement: str) -> str:
    """Also of a wheel's file."""
    return re.split(r"[^\w-]|-\d", requirement)[0].replace("-", "_").lower()


def pip(*arguments: str | Path) -> None:
    constraints = "--constraint", ROOT / "constraints.txt"
    subprocess.run([sys.executable, "-m", "pip", *arguments, "--quiet", *constraints], check=True)


def download(python: str, machine: str, folder: Path) -> None:
    platforms = [f"manylinux_2_{n}_{machine}" for n in range(17, 32)] + [f"manylinux2014_{machine}"]
    target = ["--python-version", python, "--only-binary=:all:", "--dest", str(folder)]
    target += [f"--platform={platform}" for platform in platforms]
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    needed = [line for line in needed if name_of(line) not in ON_THE_NODE | UNUSED]
    # Hydra's parser has no wheel of its own. It is pure Python, so one built here fits anywhere.
    pip("wheel", "--no-deps", "--wheel-dir", folder, "antlr4-python3-runtime==4.9.*")
    pip("download", *target, "--find-links", folder, *needed, *FOR_THE_CHECKS)
    pip("download", *target, "--no-deps", "stable-baselines3")  # It would bring torch.
    for wheel in folder.iterdir():
        if name_of(wheel.name) in ON_THE_NODE | UNUSED:
            wheel.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default="3.12", help="the node's version")
    parser.add_argument("--machine", default="x86_64", choices=["x86_64", "aarch64"])
    options = parser.parse_args()
    if options.python not in ("3.11", "3.12", "3.13"):
        parser.error(f"rlx runs on Python 3.11, 3.12 and 3.13, not on '{options.python}'")
    with tempfile.TemporaryDirectory() as scratch:
        download(options.python, options.machine, Path(scratch))
        wheels = list(Path(scratch).iterdir())
        size = sum(wheel.stat().st_size for wheel in wheels)
        if size > MOST_BYTES:
            raise SystemExit(f"The kit would be {size / 1e6:.0f} MB; {MOST_BYTES / 1e6:.0f} fit.")
        shutil.rmtree(KIT, ignore_errors=True)
        shutil.copytree(scratch, KIT)
    KIT.chmod(0o755)
    (KIT / "python-version").write_text(f"{options.python}\n")
    print(f"{KIT}: {len(wheels)} wheels for Python {options.python}, {size / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
