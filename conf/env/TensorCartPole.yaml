id: rlx.envs.classic:CartPole
