"""What any part of rlx may use, and is not about reinforcement learning."""
