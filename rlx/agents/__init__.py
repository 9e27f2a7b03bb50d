"""The algorithms, one to a file. The names listed here are public, for writing your own."""

from rlx.agents.dqn import DQN, DQNConfig
from rlx.agents.ppo import PPO, PPOConfig
from rlx.agents.sac import SAC, SACConfig
from rlx.agents.td3 import TD3, TD3Config
from rlx.compiler.steps import step
from rlx.core.agent import Agent, Model
from rlx.core.agent_config import OffPolicyConfig, OnPolicyConfig
from rlx.core.batch import Batch, Obs, Rollout
from rlx.core.schedule import Rate
from rlx.core.spec import EnvSpec

__all__ = [
    "DQN",
    "PPO",
    "SAC",
    "TD3",
    "Agent",
    "Batch",
    "DQNConfig",
    "EnvSpec",
    "Model",
    "Obs",
    "OffPolicyConfig",
    "OnPolicyConfig",
    "PPOConfig",
    "Rate",
    "Rollout",
    "SACConfig",
    "TD3Config",
    "step",
]
