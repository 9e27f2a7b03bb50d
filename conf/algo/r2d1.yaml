# @package _global_
defaults:
  - dqn
  - _self_
  - override /buffer: prioritized

algo:
  _target_: rlx.agents.r2d1.R2D1
  batch_size: 256 # Steps, in 16 sequences.
  update_every: 8
  dueling: true
  sequence_length: 16
  sequence_overlap: 0.5
  burn_in: 8
  rescale: true
  priority_max_share: 0.9

buffer:
  n_step: 5

env:
  observe_last_step: true

model:
  hidden: [64]
  core: { kind: gru }
