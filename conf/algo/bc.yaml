# @package _global_
defaults:
  - base/offline
  - _self_

algo:
  _target_: rlx.agents.bc.BC
  action_head: independent # For hybrid actions.
  initial_std: 1.0
  std_form: exp
  std_range: [0.01, 2.0] # For the sigmoid form.
