general: &general
  model: { hidden: [128, 128], layer_norm: true, normalize_obs: true }
  buffer: { n_step: 3, normalize_reward: auto }
  algo:
    lr: linear:1e-3:0
    critics: 1 # The minimum of two is low for untried actions, so it stops exploring.
    alpha: 0.002
    entropy_ratio: 0.2
    tau: 0.02
    update_every: 2

entries:
  - preset: auto
    envs: [CartPole]
    settings:
      <<: *general
      steps: 30_000
      eval: { every: 3000 }
