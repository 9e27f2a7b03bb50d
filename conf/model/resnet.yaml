defaults: [auto, _self_]
vision: { kind: resnet }
