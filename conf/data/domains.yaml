defaults:
  - _self_
  - override /model@_global_.model: custom
  - override /corruption@_global_.corruption: none

name: domains
_target_: retta.data.domains.Domains
root: ???  # holds DOMAIN/CLASS/image
split: null  # NAME reads DOMAIN_NAME.txt; `folders` ignores list files; null takes the usual ones
lists: null  # the folder of list files, if they do not lie with the images
classes: null  # the model's class names, one per line
clean: null  # the domain that the model was trained on, or a folder; for EATA and lifelong streams
