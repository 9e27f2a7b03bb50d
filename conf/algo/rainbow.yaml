# @package _global_
defaults:
  - c51
  - _self_
  - override /buffer: prioritized

algo:
  dueling: true
  noisy: true
  epsilon: 0.0

buffer:
  n_step: 3
