"""`rlx eval`."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from rlx.cli.eval_options import choose
from rlx.cli.eval_variants import asks_for_many, evaluate_many
from rlx.cli.usage import split_flag, split_paths
from rlx.loggers.console import number
from rlx.reports.comparison import Comparison
from rlx.reports.data_files import as_json
from rlx.reports.terminal import print_tables, say_warnings
from rlx.utils.errors import UsageError, say


def evaluate(arguments: list[str]) -> None:
    prints_json, arguments = split_flag(arguments, "--json")
    document, shown = evaluated(arguments)
    if prints_json:
        print(json.dumps(document))
        say_warnings(document.get("warnings", ()))
    elif isinstance(shown, Comparison):
        print_tables(shown)
    else:
        print(shown)


def evaluated(arguments: list[str]) -> tuple[dict[str, Any], Comparison | str]:
    """What `--json` prints, and what is shown without it."""
    paths, changes = split_paths(arguments)
    if not paths:
        raise UsageError("rlx eval needs a run's folder. `rlx list runs` shows them.")
    if not asks_for_many(paths, changes):
        return _evaluate_one(paths[0], changes)
    comparison = evaluate_many(paths, changes)
    return as_json(comparison), comparison


def _videos(video: Path, skills: int, chosen: int | None) -> dict[int | None, Path]:
    if chosen is not None or not skills:
        return {chosen: video}
    return {skill: video.with_stem(f"{video.stem}-skill{skill}") for skill in range(skills)}


def _evaluate_one(path: Path, changes: list[str]) -> tuple[dict[str, Any], str]:
    choice, given = choose(changes)

    from rlx.jobs.policy import SavedAgent  # Imports torch.

    with redirect_stdout(sys.stderr):  # An env may print.
        saved = SavedAgent(path, choice.checkpoint)
        saved.check_spellings(changes)
        settings = saved.settings_with(given)
        seed = saved.config.seed if choice.seed is None else choice.seed
        suffix = "" if choice.skill is None else f"-skill{choice.skill}"
        usual = saved.run / "videos" / f"eval-{saved.step}-seed{seed}{suffix}.mp4"
        video = Path(choice.out or usual).expanduser()
        if not settings.video and (choice.out or "video_episodes" in given):
            raise UsageError("out= and video_episodes= have no effect without video=true.")
        if video.suffix != ".mp4":
            raise UsageError(f"out={video} must end in .mp4.")
        skills = saved.adapter.obs_settings.skills
        videos = _videos(video, skills, choice.skill) if settings.video else {}
        scores = saved.score(settings, seed, videos, choice.window, choice.skill)
    for written in videos.values():
        say(f"Wrote {written}")
    summary, by_skill = scores.summary(), scores.by_skill()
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
        "info": scores.info_means(),
        "video": str(video) if video in videos.values() else None,
    }
    if by_skill:
        document["best_skill"] = summary["best_skill"]
        document["skills"] = [
            {"skill": k, "return_mean": mean, "video": str(videos[k]) if videos else None}
            for k, mean in by_skill.items()
        ]
    success = f", success {summary['success']:.0%}" if "success" in summary else ""
    env_id = settings.env.get("id", saved.config.env.id)
    lines = [
        f"{saved.config.algo['name']} on {env_id} at step {saved.step:,}: return "
        f"{number(summary['return'])} ± {number(summary['return_std'])} over "
        f"{len(scores.returns)} episodes of {number(summary['length'])} steps{success}"
    ]
    for skill in sorted(by_skill, key=lambda skill: -by_skill[skill]):
        lines.append(f"  skill {skill}: {number(by_skill[skill])}")
    return document, "\n".join(lines)
