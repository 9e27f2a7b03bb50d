entries:
  - preset: auto
    envs: [CartPole, Acrobot]
    settings:
      steps: 200_000
      env: { num_envs: 4 }
      model: { normalize_obs: true }
      algo: { lr: linear:1e-2:0, rollout_steps: 250 }
