# @package _global_
defaults:
  - ppo
  - /addon/gail@addon.gail
  - _self_
