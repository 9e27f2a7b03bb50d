"""Many runs under one command, here or through a Hydra launcher."""
