general:
  model: { normalize_obs: true }
  algo: { normalize_reward: true }

entries:
  - preset: auto
    envs: [CartPole]
    settings:
      steps: 500_000
