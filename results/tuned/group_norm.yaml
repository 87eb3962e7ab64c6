# Settings chosen by `retta tune`. To run them, add the word tuned=FILE to a command.
command: retta tune -cn group_norm_tuning
selected_on: [speckle_noise, gaussian_blur, spatter]
methods:
- with: [method=source, data=cifar10, model=cifar_resnet20_gn, model.checkpoint='results/runs/models/cifar_gn.safetensors', scenario=label_shift]
  defaults: []
  chosen: []
  accuracy: 59.64
  trials: 1
- with: [method=tent, data=cifar10, model=cifar_resnet20_gn, model.checkpoint='results/runs/models/cifar_gn.safetensors', scenario=label_shift]
  defaults: []
  chosen: [lr=3.16e-07]
  accuracy: 59.64
  trials: 5
- with: [method=sar, data=cifar10, model=cifar_resnet20_gn, model.checkpoint='results/runs/models/cifar_gn.safetensors', scenario=label_shift]
  defaults: []
  chosen: [lr=3.16e-07]
  accuracy: 59.64
  trials: 5
- with: [method=deyo, data=cifar10, model=cifar_resnet20_gn, model.checkpoint='results/runs/models/cifar_gn.safetensors', scenario=label_shift]
  defaults: []
  chosen: [lr=3.16e-07]
  accuracy: 59.64
  trials: 5
- with: [method=retta, data=cifar10, model=cifar_resnet20_gn, model.checkpoint='results/runs/models/cifar_gn.safetensors', scenario=label_shift]
  defaults: [base=deyo]
  chosen: [lr=3.16e-07]
  accuracy: 59.64
  trials: 5
- with: [method=eata, data=cifar10, model=cifar_resnet20_gn, model.checkpoint='results/runs/models/cifar_gn.safetensors', scenario=label_shift]
  defaults: []
  chosen: [lr=0.001]
  accuracy: 63.31
  trials: 5
- with: [method=roid, data=cifar10, model=cifar_resnet20_gn, model.checkpoint='results/runs/models/cifar_gn.safetensors', scenario=label_shift]
  defaults: []
  chosen: [lr=3.16e-05]
  accuracy: 76.43
  trials: 5
- with: [method=zerosiam, data=cifar10, model=cifar_resnet20_gn, model.checkpoint='results/runs/models/cifar_gn.safetensors', scenario=label_shift]
  defaults: []
  chosen: [lr=0.00316]
  accuracy: 62.29
  trials: 5
- with: [method=lame, data=cifar10, model=cifar_resnet20_gn, model.checkpoint='results/runs/models/cifar_gn.safetensors', scenario=label_shift]
  defaults: []
  chosen: [method.neighbours=38]
  accuracy: 81.67
  trials: 5
- with: [method=source, data=cifar10, model=cifar_resnet20_gn, model.checkpoint='results/runs/models/cifar_gn.safetensors', scenario=batch_size_1]
  defaults: []
  chosen: []
  accuracy: 59.0
  trials: 1
- with: [method=tent, data=cifar10, model=cifar_resnet20_gn, model.checkpoint='results/runs/models/cifar_gn.safetensors', scenario=batch_size_1]
  defaults: []
  chosen: [lr=1e-05]
  accuracy: 59.25
  trials: 5
- with: [method=deyo, data=cifar10, model=cifar_resnet20_gn, model.checkpoint='results/runs/models/cifar_gn.safetensors', scenario=batch_size_1]
  defaults: []
  chosen: [lr=3.16e-07]
  accuracy: 59.08
  trials: 5
- with: [method=retta, data=cifar10, model=cifar_resnet20_gn, model.checkpoint='results/runs/models/cifar_gn.safetensors', scenario=batch_size_1]
  defaults: [base=deyo]
  chosen: [lr=3.16e-07]
  accuracy: 59.08
  trials: 5
- with: [method=sar, data=cifar10, model=cifar_resnet20_gn, model.checkpoint='results/runs/models/cifar_gn.safetensors', scenario=batch_size_1]
  defaults: []
  chosen: [lr=3.16e-05]
  accuracy: 59.83
  trials: 5
- with: [method=eata, data=cifar10, model=cifar_resnet20_gn, model.checkpoint='results/runs/models/cifar_gn.safetensors', scenario=batch_size_1]
  defaults: []
  chosen: [lr=0.000316]
  accuracy: 63.25
  trials: 5
- with: [method=zerosiam, data=cifar10, model=cifar_resnet20_gn, model.checkpoint='results/runs/models/cifar_gn.safetensors', scenario=batch_size_1]
  defaults: []
  chosen: [lr=0.0001]
  accuracy: 62.67
  trials: 5
- with: [method=roid, data=cifar10, model=cifar_resnet20_gn, model.checkpoint='results/runs/models/cifar_gn.safetensors', scenario=batch_size_1]
  defaults: []
  chosen: [lr=0.0001]
  accuracy: 60.58
  trials: 5
