# Later entries win, and the command line wins over all.
defaults:
  - _self_
  - buffer: replay
  - algo: sac
  - env: HalfCheetah
  - preset: auto
  - tuned: ${preset}@${algo}@${env} # From preset/tuned/<algo>.yaml.
  - model: auto
  - addon: null

defaults_version: 2 # Raise it when a release changes what presets set.
steps: 1_000_000
minutes: null
seed: 0
device: auto
threads: auto
compile: auto
init_from: null
init_part: all
init_skill: best # If init_from's run has skills.
init_warmup: policy # Or random, which keeps the loaded weights for when learning begins.
demos: null
teacher: null # The run that distill, distill_q or clad learns from.
callbacks: [] # module:Name, each with on_log or on_eval.
jobs: 1 # Runs at a time, in a sweep.

env:
  id: ???
  num_envs: 1
  backend: auto # Or native or envpool, which step all envs in one call.
  kwargs: {}
  wrappers: []
  build_targets: true # Of mappings with _target_ among the arguments.
  index_kwarg: null # The argument that gets each copy's number.
  reset_options: null
  schedules: {} # Attributes of the env, as in env.schedules.wind=linear:0:1:50%
  max_episode_steps: null
  time_limit: truncate # Or terminate, for a task that has a finite horizon.
  action_repeat: 1
  pixels: null # A side length: the env's rendering replaces its observation.
  skills: 0 # For addon=diayn.
  frame_stack: auto # 4 for Atari, 3 with pixels, otherwise 1.
  images: auto
  action_mask: auto
  mask_from: auto
  success: last # Or any: the steps whose success flag counts.
  observe_last_step: false
  global_state: false # With several agents, for a central critic.
  clip_reward: auto # Only for Atari.
  preprocess: true # Of Atari's frames.
  workers: 0
  resume: replay
  seed_scheme: 2

model:
  hidden: [256, 256]
  actor_hidden: null # These two follow hidden.
  critic_hidden: null
  actor_obs: null # Keys of a Dict observation. null is all.
  critic_obs: null
  extractor: null # module:Name, before the hidden layers.
  activation: relu
  layer_norm: false
  normalize_obs: false
  vision: # How each image of the observation becomes features. null suits the image's size.
    kind: auto
    channels: null
    kernels: null
    strides: null
    width: 256
    layer_norm: false
    normalize: false # Take the running mean image away, so that what moves stands out.
    shared: false # One trunk for all networks, which the critic trains.
    frozen: false
    tau: null # Of the shared trunk's target; null is algo.tau.
    shift: 0 # Pixels by which replayed images are moved at random.
  core: # A recurrent layer after the hidden ones.
    kind: none
    width: 64

addon: {}

ray:
  actors: 0 # Each has env.num_envs envs.
  address: null
  chunk_steps: 50
  lag: 1
  publish_every: 50
  lockstep: true

eval:
  every: ${rlx_interval:10000,${env.num_envs}} # From 128 envs on, it grows with their number.
  episodes: 10
  deterministic: true
  max_steps: null
  stop_at: null # The return at which the run finishes.
  env: {}
  env_state: fresh # Or train: a curriculum is scored at the level that it has reached.
  in_training_env: auto
  video: false
  video_episodes: 1

log:
  every: ${rlx_interval:1000,${env.num_envs}}
  info: []
  tensorboard: false

checkpoint:
  every: ${rlx_interval:50000,${env.num_envs}}
  minutes: 10
  keep: 2
  buffer: true

wandb:
  mode: auto
  project: ${oc.env:WANDB_PROJECT,rlx}
  entity: ${oc.env:WANDB_ENTITY,null}
  group: ${oc.env:WANDB_RUN_GROUP,null}
  name: ${oc.env:WANDB_NAME,null}
  job_type: ${oc.env:WANDB_JOB_TYPE,null}
  tags: ${rlx_words:WANDB_TAGS}
  upload_best: false # best/ as an artifact, when the run ends.
