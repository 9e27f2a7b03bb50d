entries:
  - preset: auto
    envs: [Pendulum]
    settings:
      steps: 1000
      model: { hidden: [64, 64] }
      algo: { lr: 1e-3, alpha: 0.2, learning_starts: 200, critics: 4, gradient_steps: 10, actor_every: 5 }
      eval: { every: 250 }
