# @package _global_
defaults:
  - off_policy
  - _self_

algo:
  critics: 2
  actor_every: 2
  target_noise: 0.2
  target_noise_clip: 0.5
  noise: gaussian
  noise_std: null # 0.1 for gaussian, 0.2 for ou.
  ou_theta: null # 0.15.
  actor_lr: null # These follow lr and max_grad_norm.
  critic_lr: null
  actor_max_grad_norm: null
  critic_max_grad_norm: null
