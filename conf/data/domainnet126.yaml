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
classes: null  # the model's class names, one per line
clean: null  # the domain that the model was trained on, or a folder; for EATA and lifelong streams
