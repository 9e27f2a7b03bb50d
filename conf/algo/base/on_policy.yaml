# @package _global_
defaults:
  - agent
  - _self_
  - override /buffer: rollout

algo:
  batch_size: 64
  rollout_steps: 2048
  epochs: 10

model:
  hidden: [64, 64]
  activation: tanh
