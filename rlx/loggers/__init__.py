"""Mirrors of the metrics file."""
