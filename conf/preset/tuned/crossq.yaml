general:
  model: { hidden: [256, 256], actor_hidden: [128, 128], normalize_obs: true }
  buffer: { n_step: 3, normalize_reward: auto }
  algo: { alpha: 0.02, learning_starts: 1000 }

entries:
  - preset: auto
    envs: [Pendulum]
    settings:
      steps: 8000
      model: { hidden: [128, 128], actor_hidden: [64, 64] }
      algo: { batch_size: 128, alpha: 0.2, learning_starts: 500 }
      eval: { every: 2000 }

  - preset: auto
    envs: [HalfCheetah, Hopper, Walker2d, Ant, Humanoid, HumanoidStandup]
    untested: its paper
    settings:
      model: { hidden: [2048, 2048] }
