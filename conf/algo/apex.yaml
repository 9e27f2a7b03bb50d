# @package _global_
defaults:
  - dqn
  - _self_
  - override /buffer: prioritized

algo:
  dueling: true
  epsilon: 0.4
  epsilon_spread: 7

buffer:
  n_step: 3

ray:
  actors: 2
