# @package _global_
defaults:
  - base/off_policy
  - base/offline_rl
  - _self_

algo:
  _target_: rlx.agents.iql.IQL
  critics: 2
  tau: 0.005
  expectile: 0.7
  beta: 3.0
  max_weight: 100
  initial_std: 1.0
  std_form: exp
  std_range: [0.01, 2.0] # For the sigmoid form.
  actor_lr: cosine:3e-4:0
  critic_lr: null # These follow lr and max_grad_norm. V has the critics'.
  actor_max_grad_norm: null
  critic_max_grad_norm: null

buffer:
  normalize_reward: range # The actor's weights depend on the reward's scale.

model:
  normalize_obs: true
