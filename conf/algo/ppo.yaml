# @package _global_
defaults:
  - base/on_policy
  - base/policy_gradient
  - _self_

algo:
  _target_: rlx.agents.ppo.PPO
  clip: 0.2
  target_kl: null
  gsde: false
  gsde_every: 8
  gsde_std: 0.135
