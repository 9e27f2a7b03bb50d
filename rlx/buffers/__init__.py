"""What holds experience, and decides which batches are due."""
