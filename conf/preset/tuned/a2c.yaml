general:
  model: { activation: relu, layer_norm: true, normalize_obs: true }
  algo:
    lr: linear:7e-4:0
    rollout_steps: 16
    gae_lambda: 0.8
    normalize_advantage: true
    normalize_reward: true

entries:
  - preset: auto
    envs: [CartPole, Acrobot]
    settings:
      steps: 200_000
      env: { num_envs: 8 }
      model: { normalize_obs: true }
      algo: { lr: linear:1e-3:0, normalize_reward: true }
