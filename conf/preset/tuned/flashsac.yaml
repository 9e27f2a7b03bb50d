entries:
  - preset: auto
    envs: [Pendulum]
    settings:
      steps: 20_000
      env: { num_envs: 8 }
      model: { hidden: [32], actor_hidden: [16] }
      algo: { lr: 3e-3, batch_size: 128, update_every: 4, learning_starts: 2000 }
      buffer: { n_step: 3 }
      eval: { every: 5000 }
