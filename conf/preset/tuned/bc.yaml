entries:
  - preset: auto
    envs: [MountainCar, MountainCarContinuous]
    settings:
      model: { normalize_obs: true }
