"""Composes configs. Hydra and OmegaConf stop here, and nothing here imports torch."""
