# @package _global_
defaults:
  - base/off_policy
  - _self_

algo:
  _target_: rlx.agents.sac_discrete.DiscreteSAC
  batch_size: 64
  learning_starts: 1000
  critics: 2
  tau: 0.005
  reward_scale: 1.0
  alpha: 1.0
  learn_alpha: true
  entropy_ratio: 0.5 # The target entropy, as a share of the largest possible.
  actor_lr: null # These follow lr and max_grad_norm.
  critic_lr: null
  alpha_lr: null
  actor_max_grad_norm: null
  critic_max_grad_norm: null
  alpha_max_grad_norm: null

model:
  hidden: [64, 64]
