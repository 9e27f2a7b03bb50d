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
  id: CartPole-v1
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
  _target_: rlx.buffers.replay.Replay
  capacity: 70
  n_step: 3
  alpha: 0.6
  beta: linear:0.4:1
  demo_bonus: 1.0
  refresh_every: null
algo:
  name: rainbow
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
  batch_size: 8
  learning_starts: 20
  update_every: 4
  gradient_steps: 1
  _target_: rlx.agents.dqn.DQN
  epsilon: 0.0
  epsilon_spread: 0
  double: true
  huber_delta: 1.0
  tau: 1.0
  target_every: 5
  dueling: true
  stream_width: 64
  noisy: true
  noise_sigma: 0.5
  head: categorical
  atoms: 51
  support:
  - -10
  - 10
  quantiles: 32
  samples: 8
  act_samples: 8
preset: none
