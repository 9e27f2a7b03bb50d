# @package _global_
algo:
  max_grad_norm: 0.5
  gae_lambda: 0.95
  entropy_coef: 0.0
  value_clip: null
  normalize_advantage: true
  normalize_reward: false
  orthogonal_init: true
  action_head: independent # For hybrid actions.
  initial_std: 1.0
  std_form: exp
  std_range: [0.01, 2.0] # For the sigmoid form.
  sequence_length: 16 # With a recurrent model: the steps that a gradient reaches back.
  intrinsic_gamma: 0.99 # For an add-on's bonus.
  share_layers: false
  value_coef: 0.5 # With share_layers.
  actor_lr: null # These follow lr and max_grad_norm.
  critic_lr: null
  actor_max_grad_norm: null
  critic_max_grad_norm: null
