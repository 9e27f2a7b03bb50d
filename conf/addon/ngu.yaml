# @package addon.ngu
_target_: rlx.addons.ngu.NGU
coef: 0.01
return_gamma: null
replay: 0
lr: 1e-3
batch_size: 64
hidden: [128, 128]
embedding_size: 32
neighbours: 10
memory: 30_000
