# @package _global_
defaults:
  - dqn
  - base/offline_rl
  - _self_

algo:
  _target_: rlx.agents.cql.CQL
  cql_coef: 1.0
  epsilon: 0.01
