# @package _global_
defaults:
  - base/offline
  - _self_

algo:
  _target_: rlx.agents.distill.Distill
  lr: cosine:3e-3:0
  temperature: 0.01 # For a teacher's Q values.
  teacher_steps: 20_000 # That it plays, unless there are demonstrations.
  initial_std: 1.0
  std_form: exp
  std_range: [0.01, 2.0] # For the sigmoid form.

model:
  hidden: [32, 32]
