# @package _global_
defaults:
  - td3
  - base/offline_rl
  - _self_

algo:
  _target_: rlx.agents.rebrac.ReBRAC
  lr: 1e-3
  batch_size: 1024
  q_coef: 1.0
  bc_coef: 0.01 # The paper tunes these two for each dataset. These are its values for Hopper.
  critic_bc_coef: 0.01
  critic_layer_norm: true

model:
  hidden: [256, 256, 256]
