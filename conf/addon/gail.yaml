# @package addon.gail
_target_: rlx.addons.gail.GAIL
weight: 1.0 # Of the imitation reward; the task's has the rest.
reward: logit
absorbing: true
max_accuracy: 0.8
accuracy_of: worse
trains: each_step
lr: 1e-3
batch_size: 128
hidden: [64, 64]
