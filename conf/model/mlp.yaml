# The layers of model.hidden alone. Images are flattened.
defaults: [auto, _self_]
vision: { kind: none }
core: { kind: none }
