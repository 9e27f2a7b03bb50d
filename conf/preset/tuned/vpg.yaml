general:
  algo: &general { lr: linear:1e-2:0, actor_lr: linear:3e-3:0, rollout_steps: 200, gae_lambda: 0.9 }

entries:
  - preset: auto
    envs: [CartPole]
    settings:
      steps: 200_000
      model: { activation: relu, layer_norm: true, normalize_obs: true }
      algo: *general

  - preset: auto
    envs: [Acrobot]
    settings:
      steps: 200_000
      env: { num_envs: 4 }
      model: { normalize_obs: true }
      algo: { lr: linear:1e-2:0, rollout_steps: 250 }
