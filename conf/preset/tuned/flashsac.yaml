general:
  model: { hidden: [64], actor_hidden: [32], normalize_obs: true }
  buffer: { n_step: 3 }
  algo: { lr: 1e-3, batch_size: 256, learning_starts: 1000 }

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

  - preset: auto
    envs: [HalfCheetah, Hopper, Walker2d, Ant, Humanoid, dm_control/*]
    untested: its paper
    settings:
      model: { hidden: [256, 256] }
