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
env:
  id: Pendulum-v1
  num_envs: 2
  kwargs: {}
  wrappers: []
  max_episode_steps: 17
  action_repeat: 1
  pixels: null
  skills: 0
  frame_stack: auto
  images: auto
  action_mask: auto
  observe_last_step: false
  clip_reward: auto
  preprocess: true
  workers: 0
  resume: replay
model:
  hidden:
  - 8
  activation: tanh
  layer_norm: false
  normalize_obs: false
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
  episodes: 1
  deterministic: true
  max_steps: null
  env: {}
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
  tags: []
buffer:
  _target_: rlx.buffers.rollout.RolloutBuffer
algo:
  name: ppo_kl
  lr: linear:3e-3:1e-3
  max_grad_norm: 0.5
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
  entropy_coef: 0.0
  value_clip: null
  normalize_advantage: true
  normalize_reward: false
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
  _target_: rlx.agents.ppo_kl.PPOKL
  target_kl: 0.01
  kl_coef: 0.2
  excess_kl_coef: 1000
preset: none
