# @package _global_
addon:
  atc:
    _target_: rlx.addons.atc.ATC
    update_ratio: 1 # Its updates for each gradient step of the agent.
    first_updates: 0
    lr: 1e-3
    warmup: 100 # Its own updates, over which the rate rises from 0.
    max_grad_norm: 10
    batch_size: 128
    gap: 1 # Steps from the anchor to the positive.
    shift: 4
    embedding_size: 128
    hidden: [512]
    tau: 0.01

model:
  vision: { shared: true }
