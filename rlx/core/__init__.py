"""Protocols and mechanisms that every other package shares."""
