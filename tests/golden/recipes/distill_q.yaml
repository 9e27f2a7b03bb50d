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
teacher: teacher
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
  _target_: rlx.buffers.dataset.Dataset
algo:
  name: distill_q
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
  _target_: rlx.agents.distill_q.DistillQ
  student:
    name: sac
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
    tau: 0.005
    actor_every: 1
    target_every: 1
    reward_scale: 1.0
    alpha: 1.0
    learn_alpha: true
    target_entropy: null
    log_std_range:
    - -20
    - 2
    components: 1
    action_head: per_choice
    entropy_ratio: 0.5
    action_prior: uniform
    output_penalty: 0.0
    critic_dropout: 0.0
    critic_layer_norm: false
    actor_lr: null
    critic_lr: null
    alpha_lr: null
    actor_max_grad_norm: null
    critic_max_grad_norm: null
    alpha_max_grad_norm: null
    _target_: rlx.agents.sac.SAC
    target_critics: null
    actor_value: min
preset: none
