# OpenAI's CLIP ViT-B/16 on ImageNet and its variants, each method with its paper's settings.
defaults:
  - config
  - _self_

output: results/runs/clip_variants
rows:
  - method=source,tpt,zero,deyo,retta
  - method=zero model.templates=ensemble7
  - method=tda model.templates=ensemble7 data=imagenet
  - method=tda model.templates=ensemble7 data=imagenet_a method.views=64 method.augmix=true
  - method=tda model.templates=ensemble7 data=imagenet_v2 method.views=64 method.augmix=true method.alpha=1 method.beta=8
  - method=tda model.templates=ensemble80 data=imagenet_r method.views=64 method.augmix=true method.alpha=1 method.beta=8
  - method=tda model.templates=ensemble80 data=imagenet_sketch method.views=64 method.augmix=true method.alpha=2.363 method.beta=7.45
  - method=source model.templates=ensemble80

hydra:
  sweeper:
    params:
      data: imagenet,imagenet_a,imagenet_v2,imagenet_r,imagenet_sketch
      model: clip_vit_b16
      corruption: none
      scenario: mild
      seed: 0
