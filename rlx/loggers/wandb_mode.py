"""Which mode W&B logs in, and questions to its server."""

import os
import time
from typing import Any

from rlx.core.errors import say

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
    """The summary of the run `entity/project/id`, if the server gives it."""
    import wandb

    try:
        api = wandb.Api({"entity": path.partition("/")[0]}, timeout=_SECONDS_TO_ANSWER)
        return dict(api.run(path).summary_metrics)
    except (wandb.Error, ValueError):
        return None
