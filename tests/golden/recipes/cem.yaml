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
  _target_: rlx.buffers.rollout.Generation
algo:
  name: cem
  population: 4
  episodes: 1
  _target_: rlx.agents.cem.CEM
  sigma: 1.0
  elite_share: 0.2
  extra_sigma: linear:0.3:0
preset: none
