# @package _global_
defaults:
  - base/on_policy # Or base/off_policy: the shared keys, and the buffer that goes with them.
  - _self_

algo:
  _target_: reinforce:Reinforce
  lr: 5e-3
  entropy_coef: linear:0.01:0
  rollout_steps: 1000
  batch_size: ${.rollout_steps}
  epochs: 1
