_target_: rlx.buffers.rollout.RolloutBuffer
