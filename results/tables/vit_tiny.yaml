caption: ViT-Tiny on 15 corruptions without a reset, with the mean cost of 640 images.
metric: [accuracy, forward, backward]
