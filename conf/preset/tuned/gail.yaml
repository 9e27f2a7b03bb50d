entries:
  - preset: auto
    envs: [Pendulum]
    settings:
      steps: 300_000
      env: { num_envs: 8 }
      model: { normalize_obs: true }
      algo:
        lr: linear:1e-3:0
        gamma: 0.98
        rollout_steps: 128
        batch_size: 128
        normalize_reward: true
        entropy_coef: 0.01
      # At 0.8 the discriminator stops learning for long, and the return falls back.
      addon: { gail: { max_accuracy: 0.95 } }
      eval: { every: 30_000 }

  - preset: auto
    envs: [MountainCar]
    settings:
      steps: 300_000
      env: { num_envs: 8 }
      model: { normalize_obs: true }
      algo: { lr: linear:1e-3:0, gamma: 0.99, rollout_steps: 128, batch_size: 128, normalize_reward: true }
      eval: { every: 30_000 }
