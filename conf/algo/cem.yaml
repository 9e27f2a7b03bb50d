# @package _global_
defaults:
  - base/evolution
  - _self_

algo:
  _target_: rlx.agents.cem.CEM
  sigma: 1.0
  elite_share: 0.2
  extra_sigma: linear:0.3:0
