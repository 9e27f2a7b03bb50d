# @package _global_
defaults:
  - agent
  - _self_

algo:
  batch_size: 256
  learning_starts: 5000
  update_every: 1
  gradient_steps: 1
