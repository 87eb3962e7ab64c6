defaults:
  - _self_
  - override /model@_global_.model: custom
  - override /corruption@_global_.corruption: none

name: domainnet126
_target_: retta.data.domains.Domains
root: ${in_data_root:domainnet-126,DomainNet-126,domainnet126,domainnet,DomainNet,domain_net}
folders: [domainnet-126, DomainNet-126, domainnet126, domainnet, DomainNet, domain_net]
num_classes: 126
sizes: {clipart: 18523, painting: 30042, real: 69622, sketch: 24147}
split: list  # clipart_list.txt and the like pick the 126 classes and number them
lists: null  # the folder of list files, if they do not lie with the images
label_column: null  # the head or number of the column of labels; `folders` for each image's folder
classes: null  # a file of the model's classes, in the order of its outputs
clean: null  # the domain that the model was trained on, or a folder; for EATA and lifelong streams
