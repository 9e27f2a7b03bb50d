# @package buffer
# Večerík et al. 2017. As a choice of buffer, these give way to any other.
defaults: [/buffer/prioritized@_here_, _self_]
alpha: 0.3
beta: 1.0
