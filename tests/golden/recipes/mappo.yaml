steps: 120
minutes: null
seed: 0
device: cpu
threads: auto
compile: false
init_from: null
init_part: all
init_skill: best
demos: null
teacher: null
callbacks: []
env:
  id: Pendulum-v1
  num_envs: 2
  backend: auto
  kwargs: {}
  wrappers: []
  build_targets: true
  index_kwarg: null
  reset_options: null
  schedules: {}
  max_episode_steps: 17
  action_repeat: 1
  pixels: null
  skills: 0
  frame_stack: auto
  images: auto
  action_mask: auto
  mask_from: auto
  success: last
  observe_last_step: false
  global_state: true
  clip_reward: auto
  preprocess: true
  workers: 0
  resume: replay
  seed_scheme: 2
model:
  hidden:
  - 8
  actor_hidden: null
  critic_hidden: null
  actor_obs: null
  critic_obs: null
  extractor: null
  activation: tanh
  layer_norm: false
  normalize_obs: true
  vision:
    kind: auto
    channels: null
    kernels: null
    strides: null
    width: 256
    layer_norm: false
    shared: false
    frozen: false
    tau: null
    shift: 0
  core:
    kind: none
    width: 64
  _target_: rlx.nn.MLP
addon: {}
ray:
  actors: 0
  address: null
  chunk_steps: 50
  lag: 1
  publish_every: 50
  lockstep: true
eval:
  every: 60
  episodes: 1
  deterministic: true
  max_steps: null
  stop_at: null
  env: {}
  env_state: fresh
  in_training_env: auto
  video: false
  video_episodes: 1
log:
  every: 30
  info: []
  tensorboard: false
checkpoint:
  every: 0
  minutes: 10
  keep: 2
  buffer: true
wandb:
  mode: disabled
  project: rlx
  entity: null
  group: null
  name: null
  job_type: null
  tags: []
  upload_best: false
buffer:
  _target_: rlx.buffers.rollout.RolloutBuffer
algo:
  name: mappo
  lr: linear:3e-3:1e-3
  max_grad_norm: 10.0
  optimizer:
    name: adam
    betas: null
    eps: null
    alpha: null
    momentum: null
    weight_decay: null
  gamma: 0.99
  rollout_steps: 10
  batch_size: 8
  epochs: 2
  gae_lambda: 0.95
  entropy_coef: 0.01
  value_clip: null
  normalize_advantage: true
  normalize_reward: true
  orthogonal_init: true
  action_head: independent
  initial_std: 1.0
  std_form: exp
  std_range:
  - 0.01
  - 2.0
  sequence_length: 16
  intrinsic_gamma: 0.99
  share_layers: false
  value_coef: 0.5
  actor_lr: null
  critic_lr: null
  actor_max_grad_norm: null
  critic_max_grad_norm: null
  _target_: rlx.agents.ppo.PPO
  clip: 0.2
  target_kl: null
  gsde: false
  gsde_every: 8
  gsde_std: 0.135
preset: none
