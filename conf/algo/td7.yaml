# @package _global_
defaults:
  - base/deterministic
  - _self_
  - override /buffer: papers/td7

algo:
  _target_: rlx.agents.td7.TD7
  learning_starts: 25_000
  target_every: 250
  huber_delta: 1.0 # Also the lowest priority.
  embedding_size: 256
  embedding_lr: null # It follows lr.
  critic_activation: elu # Also the embedder's; null is model.activation.
  assessment_episodes: 20 # 0 updates at every step, and keeps no best policy.
  assessment_starts: 750_000 # Updates. Before, an assessment is one episode.
  assessment_slack: 0.1 # By which the return to beat is lowered at that point.
