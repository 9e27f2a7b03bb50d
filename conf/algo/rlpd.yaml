# @package _global_
# Ball et al. 2023. Half of each batch is from demos=, with no pretraining and no cloning loss.
defaults:
  - redq
  - _self_

algo:
  critic_layer_norm: true
  batch_size: 128
  demo_batch_size: 128
  entropy_per_dimension: -0.5
  backup_entropy: true # The paper turns this off where rewards are sparse.
