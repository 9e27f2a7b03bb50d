parent: sac

entries:
  - preset: auto
    envs: [Pendulum]
    settings:
      steps: 20_000
      algo: { lr: 1e-3, learning_starts: 1000 }
      eval: { every: 2000 }
