# @package _global_
# The settings of legged_gym, but for its value clip and its 4,096 envs.
defaults:
  - base/rollout
  - base/policy_gradient
  - _self_

algo:
  _target_: rlx.agents.ppo_parallel.ParallelPPO
  lr: 1e-3 # At first.
  lr_range: [1e-5, 1e-2]
  rollout_steps: 24
  sequence_length: 24
  epochs: 5
  num_minibatches: 4
  clip: 0.2
  target_kl: 0.01
  entropy_coef: 0.01
  max_grad_norm: 1.0

env:
  num_envs: 256

model:
  hidden: [512, 256, 128]
  activation: elu
