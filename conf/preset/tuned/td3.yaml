general:
  model: { hidden: [128, 128], layer_norm: true, normalize_obs: true }
  buffer: { n_step: 3, normalize_reward: auto }
  algo: { lr: 1e-3, actor_lr: 3e-4, noise_std: 0.2, learning_starts: 1000, tau: 0.01 }

entries:
  - preset: auto
    envs: [Pendulum]
    settings:
      steps: 20_000
      algo: { lr: 1e-3, gamma: 0.98, learning_starts: 5000 }
      eval: { every: 2000 }

  - preset: auto
    envs: [HalfCheetah, Walker2d, Ant]
    settings: &mujoco
      algo: { lr: 1e-3, learning_starts: 10_000 }

  - preset: auto
    envs: [Hopper]
    untested: its paper
    settings: *mujoco
