general:
  model: { hidden: [8], normalize_obs: true }
  algo: { sigma: 1.0, lr: linear:0.5:0.05 }

entries:
  - preset: auto
    envs: [CartPole, Acrobot]
    settings:
      steps: 500_000
      model: { normalize_obs: true }
      eval: { every: 50_000 }
      log: { every: 10_000 }
