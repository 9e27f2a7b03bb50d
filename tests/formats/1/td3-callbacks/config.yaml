steps: 240
minutes: null
seed: 0
device: cpu
threads: auto
compile: auto
init_from: null
init_part: all
init_skill: best
demos: null
teacher: null
callbacks:
- own_callback:Heavier
env:
  id: Pendulum-v1
  num_envs: 2
  kwargs: {}
  wrappers: []
  build_targets: true
  index_kwarg: null
  reset_options: null
  schedules:
    g: linear:2:10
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
  clip_reward: auto
  preprocess: true
  workers: 0
  resume: replay
  seed_scheme: 2
model:
  hidden:
  - 4
  actor_hidden: null
  critic_hidden: null
  extractor: null
  activation: relu
  layer_norm: false
  normalize_obs: true
  vision:
    kind: auto
    channels: null
    kernels: null
    strides: null
    width: 256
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
  episodes: 2
  deterministic: true
  max_steps: null
  stop_at: null
  env: {}
  env_state: fresh
  in_training_env: auto
  video: false
  video_episodes: 1
log:
  every: 60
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
  _target_: rlx.buffers.replay.Replay
  capacity: 70
  n_step: 3
algo:
  name: td3
  lr: linear:3e-3:1e-3
  max_grad_norm: null
  optimizer:
    name: adam
    betas: null
    eps: null
    alpha: null
    momentum: null
    weight_decay: null
  gamma: 0.99
  batch_size: 8
  learning_starts: 20
  update_every: 4
  gradient_steps: 1
  critics: 2
  actor_every: 2
  target_noise: 0.2
  target_noise_clip: 0.5
  noise: gaussian
  noise_std: null
  ou_theta: null
  actor_lr: null
  critic_lr: null
  actor_max_grad_norm: null
  critic_max_grad_norm: null
  _target_: rlx.agents.td3.TD3
  tau: 0.005
preset: none
