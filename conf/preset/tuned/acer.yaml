general:
  model: { normalize_obs: true }
  buffer: { normalize_reward: auto }

entries:
  - preset: auto
    envs: [CartPole]
    settings:
      steps: 100_000
      env: { num_envs: 8 }
      model: { normalize_obs: true }
      algo: { lr: linear:5e-4:0, critic_lr: linear:1e-2:0, entropy_coef: 0.1 }
