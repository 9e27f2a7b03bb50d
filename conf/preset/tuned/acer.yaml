entries:
  - preset: auto
    envs: [CartPole, Acrobot]
    settings:
      steps: 100_000
      env: { num_envs: 8 }
      model: { normalize_obs: true }
      algo: { lr: linear:1e-3:0, critic_lr: linear:3e-3:0, gamma: 0.98 }
