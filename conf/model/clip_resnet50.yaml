# OpenAI's CLIP ResNet-50.
defaults:
  - clip
  - _self_

name: RN50-quickgelu
pretrained: openai
