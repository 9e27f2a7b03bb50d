"""`rlx eval`."""

import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from rlx.cli.usage import split_flag, split_path
from rlx.config import overrides
from rlx.core.run_config import EvalConfig
from rlx.utils.errors import UsageError, say
from rlx.utils.nested import merged
from rlx.utils.settings import Settings, Whole

_KEYS = (
    "checkpoint",
    "seed",
    "episodes",
    "deterministic",
    "max_steps",
    "env_state",
    "video",
    "video_episodes",
    "window",
    "skill",
    "out",
)


class _Choice(Settings):
    checkpoint: Whole | str = "latest"
    seed: Whole | None = None
    window: bool = False
    skill: Whole | None = None
    out: str | None = None


def given_settings(changes: Sequence[str], keys: Sequence[str]) -> dict[str, Any]:
    """Overrides of `keys`, and of the env to play in."""
    changes = [change.removeprefix("eval.") for change in changes]  # As rlx train spells them.
    changes = [f"++{change}" if change.startswith("env.") else change for change in changes]
    values = overrides.apply(dict.fromkeys(keys), changes)
    return {key: value for key, value in values.items() if value is not None}


def _videos(video: Path, skills: int, chosen: int | None) -> dict[int | None, Path]:
    if chosen is not None or not skills:
        return {chosen: video}
    return {skill: video.with_stem(f"{video.stem}-skill{skill}") for skill in range(skills)}


def evaluate(arguments: list[str]) -> None:
    as_json, arguments = split_flag(arguments, "--json")
    path, changes = split_path(arguments, "eval")
    given = given_settings(changes, _KEYS)
    choice = _Choice.parse({key: given.pop(key) for key in _Choice.model_fields if key in given})

    from rlx.jobs.policy import SavedAgent  # Imports torch.
    from rlx.loggers.console import number

    with redirect_stdout(sys.stderr):  # An env may print.
        saved = SavedAgent(path, choice.checkpoint)
        saved.check_spellings(changes)
        settings = EvalConfig.parse(
            merged(saved.eval_settings.model_dump(), {"video": False} | given)
        )
        seed = saved.config.seed if choice.seed is None else choice.seed
        suffix = "" if choice.skill is None else f"-skill{choice.skill}"
        usual = saved.run / "videos" / f"eval-{saved.step}-seed{seed}{suffix}.mp4"
        video = Path(choice.out or usual).expanduser()
        if not settings.video and (choice.out or "video_episodes" in given):
            raise UsageError("out= and video_episodes= have no effect without video=true.")
        if video.suffix != ".mp4":
            raise UsageError(f"out={video} must end in .mp4.")
        videos = (
            _videos(video, saved.adapter.obs_settings.skills, choice.skill)
            if settings.video
            else {}
        )
        scores = saved.score(settings, seed, videos, choice.window, choice.skill)
    for written in videos.values():
        say(f"Wrote {written}")
    summary, by_skill = scores.summary(), scores.by_skill()
    if as_json:
        document: dict[str, Any] = {
            "checkpoint": str(saved.path),
            "step": saved.step,
            "seed": seed,
            "deterministic": settings.deterministic,
            "return_mean": summary["return"],
            "return_std": summary["return_std"],
            "returns": scores.returns,
            "lengths": scores.lengths,
            "success": summary.get("success"),
            "capped": scores.capped,
            "info": {key: summary[key] for key in scores.info},
            "video": str(video) if video in videos.values() else None,
        }
        if by_skill:
            document["best_skill"] = summary["best_skill"]
            document["skills"] = [
                {"skill": k, "return_mean": mean, "video": str(videos[k]) if videos else None}
                for k, mean in by_skill.items()
            ]
        print(json.dumps(document))
        return
    success = f", success {summary['success']:.0%}" if "success" in summary else ""
    print(
        f"{saved.config.algo['name']} on {saved.config.env.id} at step {saved.step:,}: return "
        f"{number(summary['return'])} ± {number(summary['return_std'])} over "
        f"{len(scores.returns)} episodes of {number(summary['length'])} steps{success}"
    )
    for skill in sorted(by_skill, key=lambda skill: -by_skill[skill]):
        print(f"  skill {skill}: {number(by_skill[skill])}")
