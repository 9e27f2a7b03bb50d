entries:
  - preset: auto
    envs: [CartPole]
    settings:
      steps: 30_000
      model: { normalize_obs: true }
      buffer: { n_step: 5 }
      algo: { lr: linear:2e-3:0, tau: 0.05, update_every: 2 }
      eval: { every: 3000 }
