"""Builds and steps Gymnasium envs, and converts their observations and actions."""
