# @package _global_
defaults:
  - base/soft
  - _self_

algo:
  _target_: rlx.agents.tqc.TQC
  quantiles: 25
  dropped_quantiles: 2 # For each critic, from the top of the pooled target.
  huber_delta: 1.0
  actor_value: mean
  gsde: false
  gsde_every: 8
  gsde_std: 0.05
