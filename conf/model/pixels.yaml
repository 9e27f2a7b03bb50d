# One trunk for all networks, with random shifts. SAC has this by default.
defaults: [auto, _self_]
vision: { shared: true, width: 50, shift: auto }
