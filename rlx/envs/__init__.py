"""The Gymnasium boundary."""
