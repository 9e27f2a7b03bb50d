# @package _global_
defaults:
  - dqn
  - _self_

algo:
  head: categorical
