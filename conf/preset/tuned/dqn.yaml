general:
  model: { hidden: [128, 128], layer_norm: true, normalize_obs: true }
  buffer: { n_step: 3, normalize_reward: auto }
  algo: { lr: linear:1e-3:0, update_every: 2, target_every: 100, support: null }

entries:
  - preset: auto
    envs: [CartPole]
    settings:
      steps: 50_000
      model: { hidden: [256, 256] }
      buffer: { n_step: 3 }
      algo:
        lr: linear:2.3e-3:0
        update_every: 256
        gradient_steps: 128
        target_every: 128
        epsilon: linear:1:0.04:16%
      eval: { every: 5000 }

  - preset: auto
    envs: [MountainCar]
    settings:
      steps: 120_000
      model: { hidden: [256, 256], normalize_obs: true }
      buffer: { n_step: 3 }
      algo:
        lr: linear:4e-3:0
        gamma: 0.98
        batch_size: 128
        update_every: 16
        gradient_steps: 8
        target_every: 300
        epsilon: linear:1:0.07:20%

  - preset: [auto, paper]
    envs: [ALE/*, "*NoFrameskip"]
    untested: Hessel et al. 2018
    settings:
      steps: 10_000_000
      model: { hidden: [512], vision: { width: null }, normalize_obs: true } # For obs_type=ram.
      algo:
        lr: 6.25e-5
        optimizer: { eps: 1.5e-4 }
        batch_size: 32
        learning_starts: 20_000
        target_every: 2000
        epsilon: linear:1:0.01:250000
      eval: { every: 250_000 }
      log: { every: 10_000 }

  - preset: auto
    envs: [MinAtar/*]
    settings:
      model: { hidden: [128], vision: { width: null } }
      buffer: { capacity: 100_000 }
      algo:
        lr: 5e-4
        batch_size: 32
        learning_starts: 5000
        update_every: 1
        target_every: 1000
        epsilon: linear:1:0.05:50000
      eval: { every: 50_000 }
