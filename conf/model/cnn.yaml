defaults: [auto, _self_]
vision: { kind: cnn }
