# The layers are set by model.hidden and model.activation; each algorithm has its defaults.
_target_: rlx.nn.MLP
