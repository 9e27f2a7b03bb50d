# @package _global_
defaults:
  - sac
  - /addon/clad@_global_
  - _self_

algo:
  alpha: 0.1
  learn_alpha: false
