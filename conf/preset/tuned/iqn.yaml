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

  - preset: [auto, paper]
    envs: [ALE/*, "*NoFrameskip"]
    untested: its paper
    settings:
      steps: 10_000_000
      model: { hidden: [], vision: { width: null }, normalize_obs: true }
      algo:
        lr: 5e-5
        optimizer: { eps: 3.125e-4 }
        batch_size: 32
        learning_starts: 20_000
        target_every: 2000
        epsilon: linear:1:0.01:250000
        stream_width: 512
        samples: 64
        act_samples: 32
      eval: { every: 250_000 }
      log: { every: 10_000 }
