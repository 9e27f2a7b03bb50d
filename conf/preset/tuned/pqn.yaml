general:
  env: { num_envs: 16 }
  model: { normalize_obs: true }
  algo: { lr: linear:1e-3:0, epochs: 4, num_minibatches: 4, q_lambda: 0.9, normalize_reward: true }

entries:
  - preset: auto
    envs: [CartPole]
    settings:
      steps: 500_000
      env: { num_envs: 32 }
      algo:
        rollout_steps: 64
        epochs: 4
        num_minibatches: 16
        q_lambda: 0.95
        epsilon: linear:1:0.2:20%
        lr: linear:3e-4:0
        normalize_reward: true
