general:
  model: { hidden: [128, 128], normalize_obs: true }
  buffer: { normalize_reward: auto }
  algo: { lr: 1e-3, embedding_size: 128, learning_starts: 1000, target_every: 50 }

entries:
  - preset: auto
    envs: [Pendulum]
    settings:
      steps: 20_000
      model: { hidden: [64, 64] }
      # An episode's return here says more of its start than of the policy.
      algo:
        { lr: 1e-3, embedding_size: 64, learning_starts: 1000, target_every: 50, assessment_episodes: 0 }
      eval: { every: 2000 }

  - preset: auto
    envs: [HalfCheetah]
    settings:
      algo: { learning_starts: 10_000 }

  - preset: auto
    envs: [Hopper, Walker2d, Ant, Humanoid]
    untested: its paper
    settings:
      algo: { learning_starts: 25_000 }
