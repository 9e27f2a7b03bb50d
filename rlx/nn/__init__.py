"""Network parts. The names listed here are public."""

from rlx.nn.mlp import MLP
from rlx.nn.networks import Critics, Network, Target
from rlx.nn.policies import Policy

__all__ = ["MLP", "Critics", "Network", "Policy", "Target"]
