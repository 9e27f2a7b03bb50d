over_inherited: # With DQN's presets, the returns would not fit the support.
  buffer: { normalize_reward: auto }
  algo: { support: null }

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
      model: { hidden: [512], vision: { width: null }, normalize_obs: true }
      algo:
        lr: 2.5e-4
        optimizer: { eps: 3.125e-4 }
        batch_size: 32
        learning_starts: 20_000
        target_every: 2000
        epsilon: linear:1:0.01:250000
      eval: { every: 250_000 }
      log: { every: 10_000 }
