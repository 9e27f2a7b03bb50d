general:
  model: { normalize_obs: true }
  algo: { normalize_reward: true }

entries:
  - preset: auto
    envs: [CartPole, Acrobot]
    settings:
      steps: 200_000
      env: { num_envs: 8 }
      model: { normalize_obs: true }
      algo: { lr: linear:1e-3:0, normalize_reward: true }
