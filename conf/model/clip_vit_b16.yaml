# OpenAI's CLIP ViT-B/16.
defaults:
  - clip
  - _self_

name: ViT-B-16-quickgelu
pretrained: openai
