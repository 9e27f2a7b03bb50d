_target_: rlx.buffers.replay.Replay
capacity: 1_000_000
n_step: 1
normalize_reward: false
strategy: future
relabel: 0.8
other_rewards: auto
