"""Parts that learn beside the agent: exploration bonuses, learned rewards and auxiliary losses."""
