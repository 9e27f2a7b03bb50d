# @package _global_
defaults:
  - base/off_policy # The keys of OffPolicyConfig. The buffer is replay.
  - _self_
algo:
  _target_: minimal_ddpg:DDPG
  lr: 1e-3
  learning_starts: 1000
  tau: 0.005
  noise_std: 0.1
model:
  hidden: [64, 64]
