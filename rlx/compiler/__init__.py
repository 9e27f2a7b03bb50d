"""Traces the methods that are marked as steps, and compiles them."""
