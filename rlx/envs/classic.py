"""CartPole-v1 and Pendulum-v1 as tensor envs. Their constants are Gymnasium's."""

import math

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from rlx.envs.tensor_env import TensorEnv


class CartPole(TensorEnv):
    """Barto, Sutton and Anderson 1983. The state is the position, the angle and their speeds."""

    max_episode_steps = 500
    gravity, cart_mass, pole_mass, half_length, force, dt = 9.8, 1.0, 0.1, 0.5, 10.0, 0.02
    max_position, max_angle = 2.4, math.radians(12)

    def __init__(self) -> None:
        high = np.array([2 * self.max_position, np.inf, 2 * self.max_angle, np.inf], np.float32)
        self.observation_space, self.action_space = spaces.Box(-high, high), spaces.Discrete(2)

    def reset(self, count: int) -> Tensor:
        return 0.1 * torch.rand(count, 4) - 0.05

    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        _, speed, angle, spin = state.unbind(-1)
        sin, cos, mass = angle.sin(), angle.cos(), self.cart_mass + self.pole_mass
        share = self.pole_mass / mass
        push = self.force * (2 * action - 1) / mass + share * self.half_length * spin**2 * sin
        inertia = self.half_length * (4 / 3 - share * cos**2)
        spin_rate = (self.gravity * sin - cos * push) / inertia
        acceleration = push - share * self.half_length * spin_rate * cos
        state = state + self.dt * torch.stack([speed, acceleration, spin, spin_rate], -1)
        has_fallen = (state[:, 0].abs() > self.max_position) | (state[:, 2].abs() > self.max_angle)
        return state, torch.ones(len(state)), has_fallen


class Pendulum(TensorEnv):
    """A rod of unit mass and length. The state is its angle from upright, and that one's speed."""

    max_episode_steps = 200
    max_spin, max_torque, dt = 8.0, 2.0, 0.05

    def __init__(self, g: float = 10.0) -> None:
        self.g = g
        high = np.array([1, 1, self.max_spin], np.float32)
        self.observation_space = spaces.Box(-high, high)
        self.action_space = spaces.Box(-self.max_torque, self.max_torque, (1,))

    def reset(self, count: int) -> tuple[Tensor, Tensor]:
        angle, spin = 2 * torch.rand(2, count) - 1
        return math.pi * angle, spin

    def step(
        self, state: tuple[Tensor, Tensor], action: Tensor
    ) -> tuple[tuple[Tensor, Tensor], Tensor, Tensor]:
        (angle, spin), torque = state, action[:, 0]
        off_upright = (angle + math.pi) % (2 * math.pi) - math.pi
        cost = off_upright**2 + 0.1 * spin**2 + 0.001 * torque**2
        spin = spin + self.dt * (1.5 * self.g * angle.sin() + 3 * torque)
        spin = spin.clamp(-self.max_spin, self.max_spin)
        return (angle + self.dt * spin, spin), -cost, torch.zeros(len(cost), dtype=torch.bool)

    def observe(self, state: tuple[Tensor, Tensor]) -> Tensor:
        angle, spin = state
        return torch.stack([angle.cos(), angle.sin(), spin], -1)
