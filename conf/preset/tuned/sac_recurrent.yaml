general:
  model: { normalize_obs: true }
  buffer: { normalize_reward: auto }
  algo: { lr: 1e-3, alpha: 0.02, learning_starts: 1000, tau: 0.01 }

entries:
  - preset: auto
    envs: [Pendulum]
    settings:
      steps: 15_000
      model: { hidden: [64], core: { width: 32 } }
      algo: { lr: 2e-3, alpha: 0.2, learning_starts: 1000, batch_size: 128, sequence_length: 4, burn_in: 2 }
      eval: { every: 5000 }
