# @package _global_
addon:
  clad:
    _target_: rlx.addons.clad.CLAD
    lr: 3e-4
    batch_size: 256
    hidden: [256, 256]
    sees: null # Positions in the flattened observation; null is all.
    floor: -8 # Of log q.
    discover: 0.5 # The share of the steps that is plain DIAYN.
    widths: [20] # Of the narrower discriminators.
    switch_at: null # Shares of the new agent's steps; null is evenly spaced.
    fit_steps: 5000
    fit_lr: 1e-3

env:
  skills: 50

eval:
  episodes: 1 # For each skill.
