# @package _global_
defaults:
  - a2c
  - _self_

algo:
  lr: 1e-2
  rollout_steps: 1000
  sequence_length: 10
  gae_lambda: 0.98
  normalize_advantage: true
  normalize_reward: true
