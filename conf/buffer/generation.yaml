_target_: rlx.buffers.rollout.Generation
