"""Demonstrations: recording them, and reading them from npz, HDF5 and Minari."""
