# @package _global_
defaults:
  - base/soft
  - _self_

algo:
  _target_: rlx.agents.sac.SAC
  target_critics: null # How many of the critics, at random, a target is the minimum of; null is all.
  actor_value: min
  gsde: false
  gsde_every: 8
  gsde_std: 0.05
