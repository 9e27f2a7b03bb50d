# @package _global_
defaults:
  - base/on_policy
  - _self_

algo:
  _target_: rlx.agents.ppo.PPO
  max_grad_norm: 0.5
  clip: 0.2
  gae_lambda: 0.95
  entropy_coef: 0.0
  value_clip: null
  target_kl: null
  normalize_advantage: true
  normalize_reward: false
  orthogonal_init: true
  initial_std: 1.0
  sequence_length: 16 # With a recurrent model: the steps that a gradient reaches back.
  actor_lr: null # These follow lr and max_grad_norm.
  critic_lr: null
  actor_max_grad_norm: null
  critic_max_grad_norm: null
