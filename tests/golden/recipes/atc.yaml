steps: 120
minutes: null
seed: 0
device: cpu
threads: auto
compile: false
init_from: null
init_part: all
init_skill: best
demos: demos.npz
teacher: null
env:
  id: tests.games:Dot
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
  activation: relu
  layer_norm: false
  normalize_obs: false
  vision:
    kind: auto
    channels:
    - 2
    kernels: null
    strides: null
    width: 50
    shared: true
    frozen: true
    tau: null
    shift: 0
  core:
    kind: none
    width: 64
  _target_: rlx.nn.MLP
addon:
  atc:
    _target_: rlx.addons.atc.ATC
    update_ratio: 1
    lr: 0.001
    warmup: 100
    max_grad_norm: 10
    batch_size: 8
    gap: 1
    shift: 4
    embedding_size: 4
    hidden:
    - 8
    tau: 0.01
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
  _target_: rlx.buffers.dataset.Dataset
algo:
  name: atc
  lr: linear:3e-3:1e-3
  max_grad_norm: null
  optimizer:
    name: adam
    betas: null
    eps: null
    alpha: null
    momentum: null
    weight_decay: null
  batch_size: 8
  holdout: 0.1
  _target_: rlx.agents.bc.BC
  action_head: independent
  initial_std: 1.0
  std_form: exp
  std_range:
  - 0.01
  - 2.0
preset: none
