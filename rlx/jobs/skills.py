"""Turns one skill of a run into an agent that has no skills."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rlx.builders.evaluator import eval_settings
from rlx.core.agent import Agent
from rlx.core.run_config import RunConfig
from rlx.envs.evaluation import EvalRequest, Evaluation, Lender
from rlx.envs.spaces import at
from rlx.jobs.policy import SavedAgent
from rlx.nn import Critics, Policy
from rlx.nn.hybrid import Autoregressive
from rlx.utils.device import RandomStreams
from rlx.utils.errors import say


def choose_skill(config: RunConfig, checkpoint: Path, lender: Lender | None) -> int:
    """`init_skill`, or the best on this run's task, over the source's evaluation episodes."""
    saved = SavedAgent(checkpoint, "latest")
    if config.init_skill != "best":
        saved.adapter.check_skill(config.init_skill)
        return config.init_skill
    say(f"Scoring the {saved.adapter.obs_settings.skills} skills of {checkpoint}.")
    settings = eval_settings(config).model_copy(update={"episodes": saved.config.eval.episodes})
    evaluation = Evaluation(
        config.env, settings, saved.config.seed, saved.adapter, (), config.total_envs, lender
    )
    with RandomStreams(torch.device("cpu")).preserved():
        scores = evaluation.score(
            EvalRequest(saved.eval_policy, saved.env_state, saved.config.seed)
        ).summary()
    best, score = int(scores["best_skill"]), scores["best_skill_return"]
    say(f"The best is skill {best}, with a return of {score:.4g}.")
    return best


def fold_skill(state: Mapping[str, Any], agent: Agent, skill: int, count: int) -> None:
    """Change `state` in place to fit `agent`: a constant one-hot input is part of a bias."""
    policy = agent.policy
    assert isinstance(policy, Policy)
    # The features end with the skill and the last step, which with a core skips the first layer.
    after_skill = 0 if policy.core else policy.features.last_step_size
    for path, part in agent.learned().items():
        if not isinstance(part, nn.Module) or path[0] not in state:
            continue
        saved: dict[str, Tensor] = at(state, path)
        has_action = any(isinstance(inner, Critics) for inner in part.modules())
        heads = [inner for inner in part.modules() if isinstance(inner, Autoregressive)]
        for name, own in part.named_parameters():
            after = after_skill + agent.spec.action.encoded_size * has_action
            after += sum(head.repeated.shape[1] for head in heads if own is head.hidden.weight)
            bias, weight = "bias".join(name.rsplit("weight", 1)), saved.get(name)
            if (
                own.ndim == 2
                and weight is not None
                and weight.shape[1] == own.shape[1] + count
                and bias in saved
            ):
                before, skills, rest = weight.split([own.shape[1] - after, count, after], 1)
                saved[name] = torch.cat([before, rest], 1)
                saved[bias] = saved[bias] + skills[:, skill]
