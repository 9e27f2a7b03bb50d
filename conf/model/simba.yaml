# SimBa (Lee et al. 2025): standardised observations, and a residual block for each width.
defaults: [auto, _self_]
residual: true
layer_norm: true
normalize_obs: true
hidden: [512, 512]
actor_hidden: [128]
