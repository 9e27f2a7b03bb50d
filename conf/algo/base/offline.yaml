# @package _global_
defaults:
  - agent
  - _self_
  - override /buffer: dataset

steps: 10_000 # Updates.

algo:
  lr: cosine:1e-3:0
  batch_size: 256
  holdout: 0.1

eval:
  every: 2000
