# @package _global_
defaults:
  - base/off_policy
  - _self_

algo:
  _target_: rlx.agents.dqn.DQN
  batch_size: 64
  learning_starts: 1000
  update_every: 4
  max_grad_norm: 10.0
  epsilon: linear:1:0.05:10%
  double: true
  huber_delta: 1.0
  tau: 1.0
  target_every: 250

model:
  hidden: [64, 64]
