# @package _global_
defaults:
  - base/off_policy
  - _self_

algo:
  _target_: own_agent:Own
  noise: linear:0.3:0.1
  batch_size: 8
  learning_starts: 20
  update_every: 4
