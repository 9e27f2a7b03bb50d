"""Mirrors the metrics to Weights & Biases."""

import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlx.core.errors import say
from rlx.core.protocols import Row
from rlx.core.run_config import WandbConfig

_PATIENCE = 30  # Seconds to wait for the server, at the start and at the end.


class WandbLogger:
    def __init__(
        self,
        settings: WandbConfig,
        run_id: str,
        name: str,
        config: dict[str, Any],
        folder: Path,
        video_at: Callable[[int], Path],
    ) -> None:
        import wandb  # Takes over a second.

        self._video_at = video_at
        mode: Any = settings.mode
        if mode == "auto":
            mode = os.environ.get("WANDB_MODE", "auto").lower()
        if mode not in ("offline", "disabled"):
            has_login = wandb.login(prompt=False, verify=False)
            if mode == "online" and not has_login:
                say("wandb.mode is online, but there is no login. Run `wandb login` first.")
            mode = "online" if has_login else "offline"

        if mode != "online":  # Or W&B would still set up its own telemetry.
            os.environ.setdefault("WANDB_ERROR_REPORTING", "false")

        def start(mode: Any) -> Any:
            return wandb.init(
                id=run_id,
                resume="allow" if mode == "online" else None,
                mode=mode,
                name=name,
                config=config,
                dir=folder,
                project=settings.project,
                entity=settings.entity,
                group=settings.group,
                tags=settings.tags,
                reinit="create_new",  # Leaves alone any W&B run of the calling program.
                settings=wandb.Settings(
                    silent=True,
                    console="off",
                    init_timeout=_PATIENCE,
                    finish_timeout=_PATIENCE,
                    x_disable_stats=mode != "online",
                ),
            )

        try:
            self._run = start(mode)
        except wandb.Error as error:
            if mode != "online":
                raise
            say(f"W&B could not be reached: {error}")
            self._run = start(mode := "offline")
        # A resumed run goes back to its checkpoint, and W&B drops rows whose own step goes back.
        self._run.define_metric("*", step_metric="step")
        if mode == "online":
            say(f"W&B: {self._run.url}")
        elif mode == "offline":
            segments = shlex.quote(str(folder / "wandb")) + "/offline-run-*"
            say(f"W&B is offline. To upload: wandb sync {segments}")

    def log(self, row: Row) -> None:
        import wandb

        media = {}
        if "eval/return" in row and (video := self._video_at(int(row["step"]))).exists():
            media["eval/video"] = wandb.Video(str(video), format="mp4")
        self._run.log(row | media)

    def close(self, succeeded: bool) -> None:
        self._run.finish(exit_code=0 if succeeded else 1)
