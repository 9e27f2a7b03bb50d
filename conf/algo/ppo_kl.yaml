# @package _global_
defaults:
  - base/on_policy
  - base/policy_gradient
  - _self_

algo:
  _target_: rlx.agents.ppo_kl.PPOKL
  target_kl: 0.01
  kl_coef: 0.2
  excess_kl_coef: 1000
