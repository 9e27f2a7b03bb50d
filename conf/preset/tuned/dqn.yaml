entries:
  - preset: auto
    envs: [CartPole]
    settings:
      steps: 50_000
      model: { hidden: [256, 256] }
      buffer: { n_step: 3 }
      algo:
        lr: linear:2.3e-3:0
        update_every: 256
        gradient_steps: 128
        target_every: 128
        epsilon: linear:1:0.04:16%
      eval: { every: 5000 }

  - preset: auto
    envs: [Acrobot]
    settings:
      steps: 100_000
      model: { hidden: [256, 256] }
      buffer: { n_step: 3 }
      algo: { lr: linear:6.3e-4:0, batch_size: 128, epsilon: linear:1:0.1:12% }

  - preset: auto
    envs: [MountainCar]
    settings:
      steps: 120_000
      model: { hidden: [256, 256], normalize_obs: true }
      buffer: { n_step: 3 }
      algo:
        lr: linear:4e-3:0
        gamma: 0.98
        batch_size: 128
        update_every: 16
        gradient_steps: 8
        target_every: 300
        epsilon: linear:1:0.07:20%
