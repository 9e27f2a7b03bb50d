"""What the parts of a run know of each other: protocols, settings and state."""
