entries:
  - preset: auto
    envs: [CartPole]
    settings:
      steps: 30_000
      buffer: { n_step: 3 }
      algo: { lr: linear:1e-3:0, tau: 0.02 }
      eval: { every: 3000 }
