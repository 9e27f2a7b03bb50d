"""Buffers, which store transitions and make the batches that the agent learns from."""
