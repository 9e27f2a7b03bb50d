# @package _global_
defaults:
  - base/entropy
  - _self_

algo:
  _target_: rlx.agents.crossq.CrossQ
  lr: 1e-3
  optimizer: { betas: [0.5, 0.999] }
  actor_every: 3
  target_critics: null
  actor_value: min

model:
  hidden: [2048, 2048]
  actor_hidden: [256, 256]
  batch_norm: { momentum: 0.01, eps: 1e-3, renorm_after: 100_000 }
