# @package _global_
defaults:
  - base/rollout
  - _self_

algo:
  _target_: rlx.agents.pqn.PQN
  optimizer: { name: radam }
  lr: linear:5e-4:0
  max_grad_norm: 10.0
  rollout_steps: 32
  epochs: 2
  num_minibatches: 32
  q_lambda: 0.65
  epsilon: linear:1:0.05:10%
  normalize_reward: false

env:
  num_envs: 128

model:
  hidden: [128, 128]
  activation: relu
  layer_norm: true
  vision: { layer_norm: true, width: null }
