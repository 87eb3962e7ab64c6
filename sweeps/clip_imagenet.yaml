# What do the methods add to OpenAI's CLIP ViT-B/16 on clean images? TPT and ZERO make 64 views of
# each image, so they get only the first 32 images of the stream.
#
# The rule: a method gains if the 95% interval of its difference from zero-shot, over the images,
# is above zero.
defaults:
  - config
  - _self_

output: results/runs/clip_imagenet
ledger: results/cells/clip_imagenet.csv
rows:
  - method=source,tda,deyo
  - method=source,zero,tpt samples=32 batch_size=1

hydra:
  sweeper:
    params:
      data: imagenet
      data.root: imagenet-val
      data.partial: true
      model: clip_vit_b16
      corruption: none
