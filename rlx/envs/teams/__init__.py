"""Several agents in one env, from PettingZoo's parallel API. They share one policy."""
