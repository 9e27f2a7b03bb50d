"""The time and peak memory of loading a million HalfCheetah-sized transitions."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

ROWS, OBSERVED, ACTED, EPISODE = 1_000_000, 17, 6, 1000


def write(folder: Path) -> tuple[int, dict[str, Path]]:
    """The size of the transitions in float32, and three ways of storing them."""
    rng = np.random.default_rng(0)
    seen = rng.standard_normal((ROWS + 1, OBSERVED), np.float32)
    arrays: dict[str, Any] = {
        "obs": seen[:-1],
        "action": rng.uniform(-1, 1, (ROWS, ACTED)).astype(np.float32),
        "reward": rng.standard_normal(ROWS, np.float32),
        "next_obs": seen[1:],
        "terminated": np.zeros(ROWS, bool),
        "truncated": np.arange(ROWS) % EPISODE == EPISODE - 1,
    }
    paths = {
        "One npz": folder / "plain.npz",
        "Compressed, in float64": folder / "wide.npz",
        "A file for each of 1,000 episodes": folder / "episodes",
    }
    plain, wide, episodes = paths.values()
    np.savez(plain, **arrays)
    np.savez_compressed(wide, **{key: array.astype(np.float64) for key, array in arrays.items()})
    episodes.mkdir()
    for begin in range(0, ROWS, EPISODE):
        own = {key: array[begin : begin + EPISODE] for key, array in arrays.items()}
        np.savez(episodes / f"{begin}.npz", **own)
    return sum(array.nbytes for array in arrays.values()), paths


def measure(path: Path) -> dict[str, float]:
    """In a fresh process, whose peak is then the load's."""
    from gymnasium.spaces import Box

    from rlx.demos.files import open_source
    from rlx.demos.load import load
    from rlx.demos.steps import RequiredFields
    from rlx.envs.adapter import ObsSettings, SpaceAdapter

    def peak() -> int:
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])

    spaces = Box(-np.inf, np.inf, (OBSERVED,)), Box(-1, 1, (ACTED,))
    adapter = SpaceAdapter(*spaces, ObsSettings(1, "auto", False, False))
    before, began = peak(), time.perf_counter()
    load(open_source(path), adapter, RequiredFields(outcomes=True))
    return {"seconds": time.perf_counter() - began, "peak": peak() - before}


def main() -> None:
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(measure(Path(sys.argv[2]))))
        return
    with tempfile.TemporaryDirectory() as folder:
        (size, paths), results = write(Path(folder)), []
        for name, path in paths.items():
            command = [sys.executable, __file__, "--child", str(path)]
            answer = subprocess.run(command, check=True, capture_output=True).stdout
            results.append({"stored": name, "size": size} | json.loads(answer))
    if "--json" in sys.argv:
        print(json.dumps(results))
        return
    print(f"{size / 1e6:.0f} MB of transitions")
    for result in results:
        print(f"| {result['stored']} | {result['seconds']:.1f} s | {result['peak'] / 1e6:.0f} MB |")


if __name__ == "__main__":
    main()
