# @package _global_
defaults:
  - sac
  - _self_

algo:
  learning_starts: 1000
  pretrain_steps: 0
  demo_batch_size: 64
  bc_coef: 1.0
  q_filter: true
