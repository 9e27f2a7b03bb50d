# @package _global_
# PPO with a central critic (Yu et al. 2022). The rate, entropy and clipping are the paper's.
defaults:
  - ppo
  - _self_

algo:
  lr: 7e-4
  rollout_steps: 64
  batch_size: 1024
  entropy_coef: 0.01
  max_grad_norm: 10.0
  normalize_reward: true

env:
  num_envs: 16
  global_state: true

model:
  normalize_obs: true
