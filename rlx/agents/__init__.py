"""The algorithms, one to a file. The names listed here are public, for writing your own."""

from rlx.compiler.steps import step
from rlx.core.agent import Agent, Model, OffPolicyConfig, OnPolicyConfig
from rlx.core.batch import Batch, Obs, Rollout
from rlx.core.schedule import Rate
from rlx.core.spec import EnvSpec

__all__ = [
    "Agent",
    "Batch",
    "EnvSpec",
    "Model",
    "Obs",
    "OffPolicyConfig",
    "OnPolicyConfig",
    "Rate",
    "Rollout",
    "step",
]
