# @package _global_
defaults:
  - base/on_policy
  - _self_

algo:
  _target_: rlx.agents.option_critic.OptionCritic
  max_grad_norm: 0.5
  options: 4
  deliberation_cost: 0.01
  inner: ppo
  clip: 0.2
  gae_lambda: 0.95
  entropy_coef: 0.0
  option_entropy_coef: 0.01
  normalize_advantage: true
  normalize_reward: false
  initial_std: 1.0
  std_form: exp
  std_range: [0.01, 2.0] # For the sigmoid form.
  actor_lr: null # These follow lr and max_grad_norm.
  critic_lr: null
  actor_max_grad_norm: null
  critic_max_grad_norm: null
