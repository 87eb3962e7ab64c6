defaults:
  - _self_
  - override /model@_global_.model: custom
  - override /corruption@_global_.corruption: none

name: domains
_target_: retta.data.domains.Domains
root: ???  # holds DOMAIN/CLASS/image
split: null  # NAME reads DOMAIN_NAME.txt; `folders` ignores list files; null takes the usual ones
lists: null  # the folder of list files, if they do not lie with the images
label_column: null  # the head or number of the column of labels; `folders` for each image's folder
classes: null  # a file of the model's classes, in the order of its outputs
clean: null  # the domain that the model was trained on, or a folder; for EATA and lifelong streams
