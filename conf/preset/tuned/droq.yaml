entries:
  - preset: auto
    envs: [Pendulum]
    settings:
      steps: 4000
      model: { hidden: [64, 64] }
      algo: { lr: 1e-3, alpha: 0.2, learning_starts: 500 }
      eval: { every: 1000 }
