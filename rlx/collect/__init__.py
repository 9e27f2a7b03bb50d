"""Who steps the envs, in training and in evaluation."""
