# One Slurm job for each run. Near its time limit it saves and is requeued. When preempted it saves,
# and the cluster's PreemptMode decides whether it is requeued.
defaults:
  - submitit_slurm

timeout_min: 240
cpus_per_task: 2
mem_gb: 8
signal_delay_s: 120 # Time to finish a rollout and save.
max_num_timeout: 100
