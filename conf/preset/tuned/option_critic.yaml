general:
  model: { normalize_obs: true }
  algo: { normalize_reward: true }

entries:
  - preset: auto
    envs: [CartPole, Acrobot]
    settings:
      steps: 100_000
      env: { num_envs: 8 }
      model: { normalize_obs: true }
      algo: { lr: linear:1e-3:0, gamma: 0.98, rollout_steps: 128, batch_size: 256, normalize_reward: true }
