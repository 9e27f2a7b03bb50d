# @package buffer
# Hester et al. 2018. As a choice of buffer, these give way to any other.
defaults: [/buffer/prioritized@_here_, _self_]
alpha: 0.4
beta: linear:0.6:1
