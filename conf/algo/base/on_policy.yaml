# @package _global_
defaults:
  - rollout
  - _self_

algo:
  batch_size: 64
  epochs: 10
