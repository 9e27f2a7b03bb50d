# @package _global_
addon:
  diayn:
    _target_: rlx.addons.diayn.DIAYN
    lr: 3e-4
    batch_size: 256
    hidden: [256, 256]
    sees: null # Positions in the flattened observation; null is all.
    floor: null # Of log q.

env:
  skills: 50

eval:
  episodes: 1 # For each skill.
