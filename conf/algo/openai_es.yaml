# @package _global_
defaults:
  - base/agent
  - base/evolution
  - _self_

algo:
  _target_: rlx.agents.openai_es.OpenAIES
  lr: 0.05
  sigma: 0.1
