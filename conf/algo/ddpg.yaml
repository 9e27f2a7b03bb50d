# @package _global_
defaults:
  - td3
  - _self_

algo:
  critics: 1
  actor_every: 1
  target_noise: 0.0
