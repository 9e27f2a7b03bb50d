# One Slurm job for each run. Near its time limit, or when preempted, it saves and is requeued.
defaults:
  - submitit_slurm

timeout_min: 240
cpus_per_task: 2
mem_gb: 8
signal_delay_s: 120 # Time to finish a rollout and save.
max_num_timeout: 100
