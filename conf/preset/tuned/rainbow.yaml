general:
  algo: { epsilon: "linear:1:0.01:20%" } # Noisy layers alone may never find a first reward.

entries:
  - preset: auto
    envs: [CartPole]
    settings:
      steps: 50_000
      model: { hidden: [128, 128] }
      buffer: { n_step: 3 }
      algo:
        lr: linear:1e-3:0
        update_every: 2
        target_every: 100
        support: [0, 100]
      eval: { every: 5000 }

  - preset: [auto, paper]
    envs: [ALE/*, "*NoFrameskip"]
    untested: its paper
    settings:
      steps: 10_000_000
      model: { hidden: [], vision: { width: null }, normalize_obs: true } # For obs_type=ram.
      algo:
        lr: 6.25e-5
        optimizer: { eps: 1.5e-4 }
        batch_size: 32
        learning_starts: 20_000
        target_every: 2000
        stream_width: 512
      eval: { every: 250_000 }
      log: { every: 10_000 }

  - preset: auto
    envs: [MinAtar/*]
    settings:
      model: { hidden: [], vision: { width: null } }
      buffer: { capacity: 100_000 }
      algo:
        lr: 5e-4
        batch_size: 32
        learning_starts: 5000
        update_every: 1
        target_every: 1000
        stream_width: 64
        support: [0, 20]
      eval: { every: 50_000 }
