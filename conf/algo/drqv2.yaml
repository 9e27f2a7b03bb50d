# @package _global_
# The paper's settings for easy tasks. It also has env.pixels=84 and env.action_repeat=2.
defaults:
  - td3
  - _self_

algo:
  _target_: rlx.agents.drqv2.DrQv2
  lr: 1e-4
  tau: 0.01
  actor_every: 1
  update_every: 2
  learning_starts: 2000
  noise_std: linear:1:0.1:100000 # Over 500,000 steps on medium tasks.
  target_noise: ${algo.noise_std}
  target_noise_clip: 0.3

buffer:
  n_step: 3

model:
  hidden: [1024, 1024]
  vision:
    shared: true
    width: 50
    shift: auto
    channels: [32, 32, 32, 32]
    kernels: [3, 3, 3, 3]
    strides: [2, 1, 1, 1]
