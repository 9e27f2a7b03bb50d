"""The scores that `rlx eval` stores with a run, in evaluations/: one file for each variant."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from rlx.runs.checkpoints import FORMAT_VERSION, require_known_format
from rlx.runs.folder import RunFolder
from rlx.utils.errors import say
from rlx.utils.files import json_bytes, replace_file, reporting_disk_errors
from rlx.utils.nested import dotted
from rlx.utils.tagged_json import tagged, untagged


@dataclass(frozen=True)
class StoredEvaluation:
    variant: dict[str, Any]  # The settings that the command gave, apart from `episodes`.
    step: int  # Of the policy.
    run_step: int  # Of the run's latest checkpoint at the time.
    summary: dict[str, float]
    returns: list[float]

    def is_outdated(self, folder: RunFolder) -> bool:
        """Whether the run has gone on since, so that `latest` or `best` is another policy now."""
        is_fixed = str(self.variant.get("checkpoint")).isdigit()
        return not is_fixed and self.run_step != latest_step(folder)


def latest_step(folder: RunFolder) -> int:
    return max(folder.steps(), default=0)


def store(folder: RunFolder, evaluation: StoredEvaluation) -> None:
    """It replaces an earlier evaluation of the same variant."""
    with reporting_disk_errors(f"make {folder.evaluations}"):
        folder.evaluations.mkdir(exist_ok=True)
    content = tagged(asdict(evaluation))
    name = _checksum(tagged(dict(sorted(dotted(evaluation.variant).items()))))
    document = {"format": FORMAT_VERSION, "evaluation": content, "checksum": _checksum(content)}
    replace_file(folder.evaluations / f"{name}.json", json_bytes(document))


def stored(folder: RunFolder) -> Iterator[StoredEvaluation]:
    for file in sorted(folder.evaluations.glob("[!.]*.json")):
        try:
            document = json.loads(file.read_bytes(), object_hook=untagged)
            require_known_format(document["format"], file)
            if document["checksum"] != _checksum(tagged(document["evaluation"])):
                raise ValueError
            yield StoredEvaluation(**document["evaluation"])
        except (OSError, ValueError, KeyError, TypeError):
            say(f"Left out {file}, which is damaged. Repeating its rlx eval writes it again.")


def _checksum(content: Any) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]
