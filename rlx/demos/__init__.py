"""Demonstrations: recording them, and reading them as people write them."""
