_target_: rlx.buffers.segments.Segments
capacity: 50_000
normalize_reward: false
