defaults:
  - _self_
  - override /model@_global_.model: custom
  - override /corruption@_global_.corruption: none

name: pacs
_target_: retta.data.domains.Domains
root: ${in_data_root:PACS,pacs,kfold}
folders: [PACS/kfold, pacs/images, PACS, pacs, kfold, images]
num_classes: 7
sizes: {art_painting: 2048, art: 2048, cartoon: 2344, photo: 1670, sketch: 3929}
split: folders  # its list files count the classes from 1
lists: null  # the folder of list files, if they do not lie with the images
label_column: null  # the head or number of the column of labels; `folders` for each image's folder
classes: null  # a file of the model's classes, in the order of its outputs
clean: null  # the domain that the model was trained on, or a folder; for EATA and lifelong streams
