# @package _global_
defaults:
  - base/evolution
  - _self_

algo:
  _target_: rlx.agents.cmaes.CMAES
  sigma: 1.0
  diagonal: auto
