# @package _global_
defaults:
  - base/rollout
  - base/policy_gradient
  - _self_

algo:
  _target_: rlx.agents.a2c.A2C
  lr: 7e-4
  rollout_steps: 5
  gae_lambda: 1.0
  normalize_advantage: false
