entries:
  - preset: auto
    envs: [CartPole]
    settings:
      steps: 50_000
      model: { hidden: [128, 128], normalize_obs: true }
      buffer: { n_step: 3 }
      algo:
        lr: linear:2e-3:0
        update_every: 2
        target_every: 50
        huber_delta: 10
      eval: { every: 5000 }
