"""Network parts. The names listed here are public."""

from rlx.nn.networks import MLP, Critics, Network, Target
from rlx.nn.policies import Policy

__all__ = ["MLP", "Critics", "Network", "Policy", "Target"]
