"""The `rlx` command. It imports a command's module only when that command runs."""

import importlib
import sys
import time
from collections.abc import Sequence

from rlx.cli import usage
from rlx.utils.errors import UsageError, nearest, report_failure
from rlx.utils.hangs import tracing_crashes
from rlx.utils.output import surviving_closed_output
from rlx.utils.version import __version__

_HANDLERS = {
    "collect": "rlx.cli.collect:collect",
    "eval": "rlx.cli.evaluate:evaluate",
    "export": "rlx.cli.export:export",
    "list": "rlx.cli.listing:show",
    "report": "rlx.cli.report:report",
    "tune": "rlx.tuning.study:start",
}


def run() -> None:
    with surviving_closed_output(), tracing_crashes():
        sys.exit(main(sys.argv[1:]))


def main(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit status."""
    try:
        _dispatch(list(arguments), began=time.monotonic())
    except SystemExit as stopped:
        if not isinstance(stopped.code, int):
            raise
        return stopped.code
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        return report_failure(error)
    return 0


def _dispatch(arguments: list[str], began: float) -> None:
    command, *rest = arguments or ["--help"]
    if command in ("-sc", "--shell-completion"):  # The shell asks without a subcommand.
        command, rest = "train", arguments
    if command in ("-h", "--help", "help"):
        print(usage.COMMANDS.get(rest[0], usage.OVERVIEW) if rest else usage.OVERVIEW)
    elif "--version" in arguments:
        print(f"rlx {__version__}")
    elif command not in usage.COMMANDS:
        hint = nearest(command, usage.COMMANDS)
        if "=" in command:
            hint = f" Did you mean 'rlx train {' '.join(arguments)}'?"
        raise UsageError(f"There is no command '{command}'.{hint} See rlx --help.")
    elif "-h" in rest or "--help" in rest:
        print(usage.COMMANDS[command])
    elif command in ("train", "resume"):
        from rlx.cli.train import train

        if command == "resume":
            path, changes = usage.split_path(rest, "resume")
            rest = [f"resume={path}", *changes]
        train(rest, began)
    else:
        module, function = _HANDLERS[command].split(":")
        getattr(importlib.import_module(module), function)(rest)
