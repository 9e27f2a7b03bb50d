general:
  model: { hidden: [128, 128], normalize_obs: true }
  buffer: { n_step: 3, normalize_reward: auto }
  algo: { lr: 1e-3, alpha: 0.02, learning_starts: 1000, tau: 0.01, critic_layer_norm: true }

entries:
  - preset: auto
    envs: [Pendulum]
    settings:
      steps: 20_000
      algo: { lr: 1e-3, learning_starts: 1000 }
      eval: { every: 2000 }

  - preset: auto
    envs: [HalfCheetah]
    settings:
      algo: { lr: 1e-3, alpha: 0.2 }

  - preset: auto
    envs: [Hopper, Walker2d, Ant]
    settings:
      algo: { lr: 1e-3, alpha: 0.2, learn_alpha: false, learning_starts: 10_000 }

  - preset: auto
    envs: [LunarLanderContinuous]
    untested: RL Zoo
    settings:
      steps: 500_000
      model: { hidden: [400, 300] }
      algo: { lr: linear:7.3e-4:0, learning_starts: 10_000 }

  - preset: auto
    envs: [BipedalWalker]
    untested: RL Zoo
    settings:
      steps: 500_000
      model: { hidden: [400, 300] }
      buffer: { capacity: 300_000 }
      algo:
        lr: 7.3e-4
        gamma: 0.98
        tau: 0.02
        learning_starts: 10_000
        update_every: 64
        gradient_steps: 64
        gsde: true
        gsde_every: 64

  - preset: auto
    envs: [FetchReach]
    buffer: her
    settings:
      steps: 10_000
      model: { hidden: [64, 64], normalize_obs: true }
      algo: { lr: 1e-3, gamma: 0.95, alpha: 0.2, learning_starts: 1000 }
      eval: { every: 2000 }

  - preset: auto # RL Zoo's, but for gamma.
    envs: [MountainCarContinuous]
    settings:
      steps: 30_000
      model: { hidden: [64, 64] }
      buffer: { capacity: 50_000 }
      algo:
        gsde: true
        gsde_every: 32
        gsde_std: 0.0255
        learn_alpha: false
        alpha: 0.1
        gamma: 0.99 # With RL Zoo's 0.9999, the agent has no reason to reach the goal soon.
        tau: 0.01
        batch_size: 512
        learning_starts: 0
        update_every: 32
        gradient_steps: 32

  - preset: fast
    envs: ["*"]
    settings:
      steps: 100_000
      model: { hidden: [64, 64] }
      algo: { lr: 3.4e-3, batch_size: 128, tau: 0.05, actor_every: 4, alpha: 0.06 }
      eval: { every: 5000, episodes: 5 }
