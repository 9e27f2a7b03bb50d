# @package _global_
defaults:
  - agent
  - _self_
  - override /buffer: rollout

algo:
  gamma: 0.99
  rollout_steps: 2048

model:
  hidden: [64, 64]
  activation: tanh
