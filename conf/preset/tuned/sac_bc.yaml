entries:
  - preset: auto
    envs: [MountainCarContinuous]
    settings:
      steps: 20_000
      model: { hidden: [64, 64], normalize_obs: true }
      algo: { lr: 1e-3, batch_size: 128, alpha: 0.1 }
      eval: { every: 5000 }
