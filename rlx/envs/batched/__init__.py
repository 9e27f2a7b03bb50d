"""Envs that step a whole batch in one call. Each family has a `Simulator`."""
