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
  epsilon_spread: 0 # Among Ray actors.
  double: true
  huber_delta: 1.0
  tau: 1.0
  target_every: 250
  dueling: false
  stream_width: 64 # The hidden layer of each dueling stream, and of the implicit head.
  noisy: false
  noise_sigma: 0.5
  head: scalar
  atoms: 51 # For the categorical head.
  support: [-10, 10]
  quantiles: 32 # For the quantile head.
  samples: 8 # For the implicit head.
  act_samples: 8

model:
  hidden: [64, 64]
