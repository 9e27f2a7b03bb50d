parent: sac

entries:
  - preset: auto
    envs: [Pendulum]
    settings:
      steps: 15_000
      model: { hidden: [64, 64] }
      algo: { lr: 1e-3, alpha: 0.2, learning_starts: 1000 }
      eval: { every: 2500 }
