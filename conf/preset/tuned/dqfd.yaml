entries:
  - preset: auto
    envs: [MountainCar]
    settings:
      steps: 60_000
      model: { normalize_obs: true }
      algo: { lr: linear:1e-3:0, update_every: 2, target_every: 100, margin_coef: linear:1:0:10% }
      eval: { every: 5000 }
