# @package _global_
defaults:
  - base/deterministic
  - _self_

algo:
  _target_: rlx.agents.td3.TD3
  tau: 0.005
