entries:
  - preset: auto
    envs: [CartPole]
    settings:
      steps: 500_000
