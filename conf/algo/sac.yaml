# @package _global_
defaults:
  - base/off_policy
  - _self_

algo:
  _target_: rlx.agents.sac.SAC
  critics: 2
  tau: 0.005
  actor_every: 1
  target_every: 1
  reward_scale: 1.0
  alpha: 1.0
  learn_alpha: true
  target_entropy: null # Minus the number of action dimensions.
  log_std_range: [-20, 2]
  actor_lr: null # These follow lr and max_grad_norm.
  critic_lr: null
  alpha_lr: null
  actor_max_grad_norm: null
  critic_max_grad_norm: null
  alpha_max_grad_norm: null
