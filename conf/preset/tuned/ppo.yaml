general:
  model: { layer_norm: true, normalize_obs: true }
  algo:
    lr: linear:1e-3:0
    gae_lambda: 0.97
    rollout_steps: 1024
    batch_size: 128
    initial_std: 0.6
    normalize_reward: true

gives_way: # With LayerNorm, RND finds a distant reward on only half of the seeds.
  model.layer_norm: [addon.rnd._target_, addon.ngu._target_]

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

  - preset: auto # RL Zoo's.
    envs: [Swimmer]
    settings:
      env: { num_envs: 4 }
      model: { normalize_obs: true }
      algo:
        lr: 6e-4
        gamma: 0.9999
        gae_lambda: 0.98
        rollout_steps: 1024
        batch_size: 256
        normalize_reward: true
      eval: { every: 50_000 }

  - preset: auto
    envs: [Humanoid]
    untested: RL Zoo
    settings:
      steps: 10_000_000
      model: { hidden: [256, 256], activation: relu, normalize_obs: true }
      algo:
        lr: 3.57e-5
        gamma: 0.95
        gae_lambda: 0.9
        rollout_steps: 512
        batch_size: 256
        epochs: 5
        clip: 0.3
        entropy_coef: 0.0024
        max_grad_norm: 2.0
        initial_std: 0.135
        orthogonal_init: false
        normalize_reward: true
      eval: { every: 250_000 }

  - preset: auto # RL Zoo's.
    envs: [LunarLander, LunarLanderContinuous]
    settings:
      env: { num_envs: 16 }
      algo: { gamma: 0.999, gae_lambda: 0.98, rollout_steps: 1024, epochs: 4, entropy_coef: 0.01 }
      eval: { every: 50_000 }

  - preset: auto
    envs: [BipedalWalker]
    untested: RL Zoo
    settings:
      steps: 5_000_000
      env: { num_envs: 32 }
      model: { normalize_obs: true }
      algo: { gamma: 0.999, clip: 0.18, normalize_reward: true }
      eval: { every: 250_000 }

  - preset: auto # For a CPU: the small network of Mnih et al. 2013, on normalised pixels.
    envs: [ALE/Pong]
    settings:
      steps: 1_000_000
      model:
        hidden: [256]
        activation: relu
        normalize_obs: true # For obs_type=ram.
        vision: { channels: [16, 32], kernels: [8, 4], strides: [4, 2], width: null, normalize: true }
      env: { num_envs: 32 }
      algo:
        lr: linear:7e-4:0
        optimizer: { eps: 1e-5 }
        rollout_steps: 64
        batch_size: 512
        epochs: 3
        share_layers: true
        entropy_coef: 0.01
      eval: { every: 250_000 }
      log: { every: 50_000 }

  - preset: [auto, paper]
    envs: [ALE/*, "*NoFrameskip"]
    untested: its paper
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
        clip: linear:0.1:0
        share_layers: true
        entropy_coef: 0.01
      eval: { every: 250_000 }
      log: { every: 10_000 }
