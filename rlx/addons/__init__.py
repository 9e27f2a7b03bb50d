"""Parts that learn beside any agent, and pay it a bonus for each step."""
