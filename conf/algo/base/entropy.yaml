# @package _global_
# SAC, but for its target networks.
defaults:
  - off_policy
  - _self_

algo:
  critics: 2
  actor_every: 1
  reward_scale: 1.0
  alpha: 1.0
  learn_alpha: true
  target_entropy: null # Minus the number of continuous dimensions.
  log_std_range: [-20, 2]
  components: 1 # Of a mixture of Gaussians.
  action_head: per_choice # These two are for hybrid actions.
  entropy_ratio: 0.5
  action_prior: uniform
  output_penalty: 0.0
  critic_dropout: 0.0
  critic_layer_norm: false
  actor_lr: null # These follow lr and max_grad_norm.
  critic_lr: null
  alpha_lr: null
  actor_max_grad_norm: null
  critic_max_grad_norm: null
  alpha_max_grad_norm: null

model:
  vision: { shared: true, width: 50, shift: auto }
