"""The mode and the id that W&B logs under, and questions to its server."""

import os
import sys
import time
from contextlib import suppress
from typing import Any

from rlx.core.run_config import WandbConfig
from rlx.loggers.wandb_progress import SUMMARY_KEY
from rlx.utils.errors import say

_SECONDS_TO_ANSWER = 5
_SECONDS_BETWEEN_TRIES = 1


def asked_mode(configured: str) -> str:
    """`wandb.mode`, or for `auto` WANDB_MODE, which has some further names for the same things."""
    if configured != "auto":
        return configured
    name = os.environ.get("WANDB_MODE", "").lower()
    names = {"dryrun": "offline", "run": "online", "shared": "online"}
    return names.get(name, name if name in ("online", "offline", "disabled") else "auto")


def wanted_mode(configured: str) -> str:
    """`online`, `offline` or `disabled`, by the settings and the login. It asks no server."""
    _drop_empty_tags()
    if (mode := asked_mode(configured)) in ("offline", "disabled"):
        return mode
    import wandb

    if wandb.run is None:
        has_login = wandb.login(prompt=False, verify=False)
    else:  # Beside a run of the calling program, `login` always says no.
        has_login = not (wandb.run.offline or wandb.run.disabled)
        if mode == "online" and not has_login:
            has_login = bool(wandb.setup().settings.api_key)
    if mode == "online" and not has_login:
        say("wandb.mode is online, but there is no login. Run `wandb login` first.")
    return "online" if has_login else "offline"


def id_from_environment(settings: WandbConfig) -> str | None:
    """WANDB_RUN_ID, unless another run has it or W&B would refuse it."""
    name = os.environ.get("WANDB_RUN_ID")
    if not name or getattr(sys.modules.get("wandb"), "run", None) is not None:
        return None  # The second is the id of the calling program's own run.
    if asked_mode(settings.mode) == "disabled":
        return name
    import wandb

    try:
        wandb.Settings(run_id=name)
    except wandb.errors.UsageError as error:
        say(f"This run gets a new W&B id, not WANDB_RUN_ID. {error}")
        del os.environ["WANDB_RUN_ID"]  # Or W&B would not start.
        return None
    with suppress(wandb.Error, ValueError):  # The logger reports a wrong setting.
        path = "/".join(filter(None, [settings.entity, settings.project or "rlx", name]))
        is_online = wanted_mode(settings.mode) == "online" and not server_fault()
        if is_online and SUMMARY_KEY in (summary_on_server(path) or {}):
            say(f"Another run has logged to WANDB_RUN_ID={name}, so this one gets a new W&B id.")
            return None
    return name


def server_fault(tries: int = 1) -> str | None:
    """Why the server cannot be used now. This takes seconds, where `wandb.init` takes its limit."""
    import requests
    import wandb

    settings = wandb.setup().settings
    proxies = {"http": settings.http_proxy, "https": settings.https_proxy}
    for attempt in range(tries):
        time.sleep(_SECONDS_BETWEEN_TRIES * (attempt > 0))
        try:
            status = requests.post(
                f"{settings.base_url}/graphql",
                json={"query": "query Viewer { viewer { id } }"},
                proxies={scheme: proxy for scheme, proxy in proxies.items() if proxy},
                timeout=_SECONDS_TO_ANSWER,
            ).status_code
        except requests.exceptions.SSLError:
            return None  # It is there. W&B has its own settings for certificates.
        except requests.RequestException as error:
            fault = f"{settings.base_url} does not answer ({type(error).__name__})"
            continue
        if status < 500:
            return None
        fault = f"{settings.base_url} answers {status}"
    return fault


def summary_on_server(path: str) -> dict[str, Any] | None:
    """The summary of the run `[entity/]project/id`, if the server gives it."""
    import wandb

    try:
        return dict(wandb.Api(timeout=_SECONDS_TO_ANSWER).run(path).summary_metrics)
    except (wandb.Error, ValueError):
        return None


def _drop_empty_tags() -> None:
    """W&B refuses to start with `WANDB_TAGS=` or `WANDB_TAGS=a,b,`."""
    if tags := ",".join(filter(str.strip, os.environ.pop("WANDB_TAGS", "").split(","))):
        os.environ["WANDB_TAGS"] = tags
