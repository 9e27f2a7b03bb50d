# @package _global_
defaults:
  - sac_v
  - _self_
  - override /buffer: papers/ddpgfd

algo:
  learning_starts: 0
  pretrain_steps: 1000
  n_step_coef: 1.0
  optimizer: { weight_decay: 1e-5 }

buffer:
  n_step: 5
