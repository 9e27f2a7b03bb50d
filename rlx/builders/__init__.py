"""Turns a config into live objects, and refuses what cannot work."""
