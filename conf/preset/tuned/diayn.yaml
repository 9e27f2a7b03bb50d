entries:
  - preset: auto
    envs: [HalfCheetah, Hopper, Walker2d, Ant]
    untested: its paper
    settings:
      eval: { every: 100_000 } # Each plays 50 episodes.
