id: rlx.envs.classic:Pendulum
