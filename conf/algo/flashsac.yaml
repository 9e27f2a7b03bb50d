# @package _global_
# For one env. The paper's settings for 1,024 are in the manual.
defaults:
  - base/soft
  - _self_

algo:
  _target_: rlx.agents.flashsac.FlashSAC
  lr: cosine:3e-4:1.5e-4:1000000
  batch_size: 512
  learning_starts: 10_000
  tau: 0.01
  actor_every: 2
  actor_value: min
  alpha: 0.01
  entropy_per_dimension: -0.478 # That of a Gaussian with a standard deviation of 0.15.
  log_std_range: [-10, 2]
  log_std_form: tanh
  atoms: 101
  support: [-5, 5]
  unit_weights: true
  noise_steps: 16
  noise_exponent: 2

buffer:
  normalize_reward: true

model:
  hidden: [256, 256]
  actor_hidden: [128, 128]
  residual: true
  batch_norm: { momentum: 0.01, eps: 1e-5, renorm_after: null }
