# @package buffer
# Fujimoto et al. 2023. With no importance weights, as the loss makes up for the priorities.
defaults: [/buffer/prioritized@_here_, _self_]
alpha: 0.4
beta: 0
refresh_every: 250
