"""`rlx export`."""

from pathlib import Path

from rlx.cli.usage import options, split_path
from rlx.utils.errors import UsageError
from rlx.utils.imports import require_extra


def export(arguments: list[str]) -> None:
    path, others = split_path(arguments, "export")
    given = options(others, "out", "checkpoint")
    out = Path(given.get("out", path / "policy.onnx")).expanduser()
    if out.suffix not in (".onnx", ".pt2"):
        raise UsageError(f"out={out} must end in .onnx or .pt2, which picks the format.")
    if out.suffix == ".onnx":
        require_extra("onnx", "Export to ONNX", "onnx", "onnxscript", "onnxruntime")

    from rlx.jobs.export.write import export_policy  # Imports torch.
    from rlx.jobs.policy import SavedAgent

    saved = SavedAgent(path, given.get("checkpoint", "latest"))
    signature = export_policy(saved, out)
    print(
        f"Wrote {out} from step {saved.step:,}. It matches the live policy.", *signature, sep="\n  "
    )
