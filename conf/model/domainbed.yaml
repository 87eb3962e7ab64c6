defaults:
  - custom
  - _self_

_target_: retta.models.domain_networks.from_domainbed
name: resnet50
checkpoint: ???  # the model.pkl that DomainBed wrote
num_classes: ${oc.select:data.num_classes,null}
top_layers: [featurizer.network.layer4]
