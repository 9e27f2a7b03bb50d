# @package _global_
defaults:
  - dqn
  - _self_
  - override /buffer: papers/dqfd

algo:
  learning_starts: 0
  pretrain_steps: 5000
  n_step_coef: 1.0
  margin: 0.8
  margin_coef: 1.0
  epsilon: 0.01
  optimizer: { weight_decay: 1e-5 }

buffer:
  n_step: 10
