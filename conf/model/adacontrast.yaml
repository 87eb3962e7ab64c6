# The usual DomainNet-126 network, with the settings of mariodoebler/test-time-adaptation.
defaults:
  - custom
  - _self_

_target_: retta.models.domain_networks.from_adacontrast
name: resnet50
checkpoint: ???  # such as best_real_2020.pth.tar
num_classes: ${oc.select:data.num_classes,126}
lr: 2.5e-4
top_layers: [encoder.0.layer4]
tuned:
  batch_size: 128
  optimizer: {_target_: torch.optim.SGD, _partial_: true, momentum: 0.9, nesterov: true}
  max_similarity: 0.1
