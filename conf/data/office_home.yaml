defaults:
  - _self_
  - override /model@_global_.model: custom
  - override /corruption@_global_.corruption: none

name: office_home
_target_: retta.data.domains.Domains
root: ${in_data_root:office_home,office-home,OfficeHome,OfficeHomeDataset_10072016}
folders: [OfficeHomeDataset_10072016, OfficeHome, office_home, office-home, images]
num_classes: 65
sizes: {art: 2427, clipart: 4365, product: 4439, real_world: 4357}
split: null  # NAME reads DOMAIN_NAME.txt; `folders` ignores list files; null takes the usual ones
lists: null  # the folder of list files, if they do not lie with the images
classes: null  # the model's class names, one per line
clean: null  # the domain that the model was trained on, or a folder; for EATA and lifelong streams
