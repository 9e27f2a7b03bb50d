# @package _global_
defaults:
  - td3
  - base/offline_rl
  - _self_

algo:
  _target_: rlx.agents.td3_bc.TD3BC
  q_coef: 2.5
  bc_coef: 1.0

model:
  normalize_obs: true
