# @package _global_
defaults:
  - base/soft
  - _self_

algo:
  _target_: rlx.agents.sac_v.SACV
  output_penalty: 1e-3
  gradient: reparameterized
