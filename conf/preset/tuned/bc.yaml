general:
  model: { normalize_obs: true }
