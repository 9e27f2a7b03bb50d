# @package _global_
defaults:
  - agent
  - _self_

algo:
  gamma: 0.99
  batch_size: 256
  learning_starts: 5000
  update_every: 1
  gradient_steps: 1
