entries:
  - preset: auto
    envs: [CartPole]
    settings:
      steps: 100_000
      env: { num_envs: 8 }
      algo:
        lr: linear:1e-3:0
        clip: linear:0.2:0
        gamma: 0.98
        gae_lambda: 0.8
        rollout_steps: 32
        batch_size: 256
        epochs: 20

  - preset: auto
    envs: [Acrobot]
    settings:
      steps: 100_000
      env: { num_envs: 8 }
      model: { normalize_obs: true }
      algo: { lr: linear:1e-3:0, rollout_steps: 128, epochs: 4, normalize_reward: true }

  - preset: auto
    envs: [Pendulum]
    settings:
      steps: 100_000
      env: { num_envs: 4 }
      algo: { lr: linear:1e-3:0, gamma: 0.9, rollout_steps: 256, normalize_reward: true }

  - preset: auto
    envs: [HalfCheetah, Hopper, Walker2d, Ant]
    settings:
      env: { num_envs: 8 }
      model: { normalize_obs: true }
      algo: { lr: linear:3e-4:0, rollout_steps: 256, initial_std: 0.6, normalize_reward: true }
      eval: { every: 50_000 }

  - preset: auto
    envs: [ALE/*, "*NoFrameskip"]
    settings:
      steps: 10_000_000
      model: { hidden: [512], activation: relu, vision: { width: null }, normalize_obs: true }
      env: { num_envs: 8 }
      algo:
        lr: linear:2.5e-4:0
        optimizer: { eps: 1e-5 }
        rollout_steps: 128
        batch_size: 256
        epochs: 4
        clip: 0.1
        entropy_coef: 0.01
      eval: { every: 250_000 }
      log: { every: 10_000 }
