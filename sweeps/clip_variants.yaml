# OpenAI's CLIP ViT-B/16 on ImageNet and its variants, each method with its paper's settings.
defaults:
  - config
  - _self_

output: results/runs/clip_variants
model:
  templates: ${oc.select:model.tuned.${method.name}.${data.name}.templates,single}
rows:
  - method=source,tpt,tda,zero,deyo,retta
  - method=zero model.templates=ensemble7
  - method=source model.templates=ensemble80

hydra:
  sweeper:
    params:
      data: imagenet,imagenet_a,imagenet_v2,imagenet_r,imagenet_sketch
      model: clip_vit_b16
      corruption: none
      scenario: mild
      seed: 0
