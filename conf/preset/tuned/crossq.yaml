entries:
  - preset: auto
    envs: [Pendulum]
    settings:
      steps: 8000
      model: { hidden: [128, 128], actor_hidden: [64, 64] }
      algo: { batch_size: 128, alpha: 0.2, learning_starts: 500 }
      eval: { every: 2000 }
