general:
  buffer: { normalize_reward: false } # Or the actors could not compute first priorities.

entries:
  - preset: auto
    envs: [CartPole]
    settings:
      steps: 60_000
      model: { hidden: [128, 128] }
      algo: { lr: linear:1e-3:0, update_every: 2, target_every: 100 }
      eval: { every: 5000 }
