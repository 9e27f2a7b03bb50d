# @package _global_
defaults:
  - _self_
  - override /buffer: generation

algo:
  population: 32
  episodes: 1

env:
  num_envs: 16

model:
  hidden: [] # Linear.
  activation: tanh
