# @package _global_
defaults:
  - base/offline
  - _self_

algo:
  _target_: rlx.agents.distill_q.DistillQ
  lr: cosine:3e-3:0
  student: null # Becomes the teacher's algo section.

model:
  hidden: [64, 64]
