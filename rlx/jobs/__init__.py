"""What the commands and the Python API do: train, resume, load and score runs."""
