# @package _global_
algo:
  lr: 3e-4
  max_grad_norm: null
  optimizer: # null is the optimiser's usual value.
    name: adam
    betas: null
    eps: null
    alpha: null
    momentum: null
    weight_decay: null
