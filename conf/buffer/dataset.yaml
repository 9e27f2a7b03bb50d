_target_: rlx.buffers.dataset.Dataset
