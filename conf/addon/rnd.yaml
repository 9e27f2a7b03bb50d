# @package addon.rnd
_target_: rlx.addons.rnd.RND
coef: 0.5
return_gamma: 0.99
replay: 0
lr: 1e-3
batch_size: 64
hidden: [128, 128]
embedding_size: 32
