"""Compares runs across seeds. Nothing here imports torch."""
