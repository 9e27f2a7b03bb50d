# @package _global_
defaults:
  - sac
  - _self_

algo:
  components: 4
  output_penalty: 1e-3
