entries:
  - preset: auto
    envs: [Pendulum]
    settings:
      steps: 300_000
      env: { num_envs: 8 }
      model: { normalize_obs: true }
      algo: { lr: linear:1e-3:0, gamma: 0.95, rollout_steps: 128, batch_size: 128, normalize_reward: true }
      eval: { every: 30_000 }

  - preset: auto
    envs: [MountainCar]
    settings:
      steps: 300_000
      env: { num_envs: 8 }
      model: { normalize_obs: true }
      algo: { lr: linear:1e-3:0, gamma: 0.99, rollout_steps: 128, batch_size: 128, normalize_reward: true }
      eval: { every: 30_000 }
