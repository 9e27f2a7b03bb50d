entries:
  - preset: auto
    envs: [Pendulum]
    settings:
      steps: 16_000
      model: { hidden: [64, 64] }
      algo: { lr: 1e-3, noise_std: "linear:1:0.1:8000", learning_starts: 1000 }
      eval: { every: 4000 }

  - preset: [auto, paper]
    envs: [dm_control/*]
    untested: its paper
    settings:
      steps: 500_000
      env: { pixels: 84, action_repeat: 2 }
      buffer: { capacity: 100_000 } # The paper's million frames take 21 GB.
