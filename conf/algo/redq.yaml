# @package _global_
defaults:
  - sac
  - _self_

algo:
  critics: 10
  target_critics: 2
  gradient_steps: 20
  actor_every: 20
  actor_value: mean
