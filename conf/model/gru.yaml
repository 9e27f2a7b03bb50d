defaults: [auto, _self_]
core: { kind: gru }
