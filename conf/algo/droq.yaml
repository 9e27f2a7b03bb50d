# @package _global_
defaults:
  - sac
  - _self_

algo:
  critic_dropout: 0.01
  critic_layer_norm: true
  gradient_steps: 20
  actor_every: 20
  actor_value: mean
