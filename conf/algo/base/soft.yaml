# @package _global_
defaults:
  - entropy
  - _self_

algo:
  tau: 0.005
  target_every: 1

model:
  vision: { tau: 0.05 }
