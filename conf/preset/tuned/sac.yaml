entries:
  - preset: auto
    envs: [Pendulum]
    settings:
      steps: 20_000
      algo: { lr: 1e-3, learning_starts: 1000 }
      eval: { every: 2000 }

  - preset: auto
    envs: [HalfCheetah, Hopper, Walker2d, Ant]
    settings:
      algo: { lr: 1e-3, alpha: 0.2 }

  - preset: auto
    envs: [FetchReach]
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
