_target_: rlx.buffers.replay.Replay
capacity: 1_000_000
n_step: 1
normalize_reward: false
alpha: 0.6
beta: linear:0.4:1
demo_bonus: 1.0 # Added to the priority of a demonstration.
refresh_every: null # Updates between resets of the priority that new steps get.
