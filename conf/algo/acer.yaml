# @package _global_
defaults:
  - base/agent
  - _self_
  - override /buffer: segments

algo:
  _target_: rlx.agents.acer.ACER
  lr: 7e-4
  gamma: 0.99
  max_grad_norm: 10.0
  rollout_steps: 20
  replay_ratio: 4
  replay_starts: 1000
  truncation: 10.0
  trust_region: 1.0
  tau: 0.01 # Of the averaged policy.
  entropy_coef: 0.01
  actor_lr: null # These follow lr and max_grad_norm.
  critic_lr: null
  actor_max_grad_norm: null
  critic_max_grad_norm: null

model:
  hidden: [64, 64]
  activation: tanh
