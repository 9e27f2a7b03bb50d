entries:
  - preset: auto
    envs: ["mpe2.simple_spread_v4:parallel_env"]
    settings:
      steps: 250_000
      model: { hidden: [128, 128], activation: relu }
      algo:
        gamma: 0.9
        gae_lambda: 0.8
        lr: linear:2e-3:2e-4
        rollout_steps: 50
        batch_size: 600
        epochs: 8
      eval: { every: 50_000, episodes: 40 }
