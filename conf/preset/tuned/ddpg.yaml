entries:
  - preset: auto
    envs: [Pendulum]
    settings:
      steps: 20_000
      algo: { lr: 1e-3, gamma: 0.98, learning_starts: 5000 }
      eval: { every: 2000 }

  - preset: auto
    envs: [HalfCheetah, Hopper, Walker2d, Ant]
    untested: TD3's paper
    settings:
      algo: { lr: 1e-3, learning_starts: 10_000 }
