# Images go through a CNN that suits their size; everything then goes through model.hidden.
_target_: rlx.nn.MLP
