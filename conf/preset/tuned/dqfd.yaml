entries:
  - preset: auto
    envs: [MountainCar]
    settings:
      steps: 10_000
      model: { normalize_obs: true }
      algo: { lr: 1e-3 }
      eval: { every: 2000 }
