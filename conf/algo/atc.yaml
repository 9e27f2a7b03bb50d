# @package _global_
defaults:
  - bc
  - /addon/atc@_global_
  - _self_

model:
  vision: { frozen: true, width: 50 } # The policy on top only shows what the trunk has kept.
