"""Collectors, which step the envs in training; and the policy as evaluation calls it."""
