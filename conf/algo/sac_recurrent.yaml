# @package _global_
defaults:
  - base/off_policy
  - _self_

algo:
  _target_: rlx.agents.sac_recurrent.RecurrentSAC
  batch_size: 256 # Steps, in 16 sequences.
  sequence_length: 16
  sequence_overlap: 0.5
  burn_in: 8
  priority_max_share: 0.9 # With buffer=prioritized.
  critics: 2
  tau: 0.005
  alpha: 1.0
  learn_alpha: true
  target_entropy: null # Minus the number of dimensions.
  log_std_range: [-20, 2]
  actor_lr: null # These follow lr and max_grad_norm.
  critic_lr: null
  alpha_lr: null
  actor_max_grad_norm: null
  critic_max_grad_norm: null
  alpha_max_grad_norm: null

env:
  observe_last_step: true

model:
  hidden: [128]
  core: { kind: gru, width: 128 }
