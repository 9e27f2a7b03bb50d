entries:
  - preset: auto
    envs: [CartPole]
    settings:
      steps: 100_000
      algo: { lr: linear:1e-3:0, target_every: 100 }
