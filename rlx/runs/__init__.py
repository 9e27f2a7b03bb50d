"""Runs as they are stored: folders, checkpoints and metrics."""
