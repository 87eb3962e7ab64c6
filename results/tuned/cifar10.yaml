# Settings chosen by `retta tune`. To run them, add the word tuned=FILE to a command.
command: retta tune -cn cifar10_tuning
selected_on: [speckle_noise, gaussian_blur, spatter, saturate]
methods:
- with: [method=source, data=cifar10, model=cifar_resnet20, batch_size=64, scenario=mild]
  defaults: []
  chosen: []
  accuracy: 57.16
  trials: 1
- with: [method=norm, data=cifar10, model=cifar_resnet20, batch_size=64, scenario=mild]
  defaults: []
  chosen: []
  accuracy: 72.14
  trials: 1
- with: [method=tent, data=cifar10, model=cifar_resnet20, batch_size=64, scenario=mild]
  defaults: []
  chosen: [lr=0.01]
  accuracy: 72.59
  trials: 4
- with: [method=eata, data=cifar10, model=cifar_resnet20, batch_size=64, scenario=mild]
  defaults: []
  chosen: [lr=0.01]
  accuracy: 72.92
  trials: 4
- with: [method=deyo, data=cifar10, model=cifar_resnet20, batch_size=64, scenario=mild]
  defaults: []
  chosen: [lr=0.01]
  accuracy: 72.59
  trials: 4
- with: [method=roid, data=cifar10, model=cifar_resnet20, batch_size=64, scenario=mild]
  defaults: []
  chosen: [lr=0.01]
  accuracy: 72.79
  trials: 4
- with: [method=retta, data=cifar10, model=cifar_resnet20, batch_size=64, scenario=mild]
  defaults: [base=deyo]
  chosen: [lr=0.001]
  accuracy: 72.2
  trials: 4
- with: [method=sar, data=cifar10, model=cifar_resnet20, batch_size=64, scenario=mild]
  defaults: []
  chosen: [lr=0.1]
  accuracy: 72.92
  trials: 4
- with: [method=lame, data=cifar10, model=cifar_resnet20, batch_size=64, scenario=mild]
  defaults: []
  chosen: [method.neighbours=1]
  accuracy: 57.16
  trials: 4
  at_edge: [method.neighbours]
- with: [method=t3a, data=cifar10, model=cifar_resnet20, batch_size=64, scenario=mild]
  defaults: []
  chosen: [method.supports=10]
  accuracy: 60.74
  trials: 4
- with: [method=source, data=cifar10, model=cifar_resnet20, batch_size=64, scenario=continual]
  defaults: []
  chosen: []
  accuracy: 56.93
  trials: 1
- with: [method=source, data=cifar10, model=cifar_resnet20, batch_size=64, scenario=dirichlet]
  defaults: []
  chosen: []
  accuracy: 56.93
  trials: 1
- with: [method=norm, data=cifar10, model=cifar_resnet20, batch_size=64, scenario=continual]
  defaults: []
  chosen: []
  accuracy: 71.74
  trials: 1
- with: [method=norm, data=cifar10, model=cifar_resnet20, batch_size=64, scenario=dirichlet]
  defaults: []
  chosen: []
  accuracy: 57.03
  trials: 1
- with: [method=tent, data=cifar10, model=cifar_resnet20, batch_size=64, scenario=continual]
  defaults: []
  chosen: [lr=0.003]
  accuracy: 72.92
  trials: 4
- with: [method=eata, data=cifar10, model=cifar_resnet20, batch_size=64, scenario=continual]
  defaults: []
  chosen: [lr=0.003]
  accuracy: 72.56
  trials: 4
- with: [method=deyo, data=cifar10, model=cifar_resnet20, batch_size=64, scenario=continual]
  defaults: []
  chosen: [lr=0.003]
  accuracy: 72.53
  trials: 4
- with: [method=roid, data=cifar10, model=cifar_resnet20, batch_size=64, scenario=continual]
  defaults: []
  chosen: [lr=0.003]
  accuracy: 72.98
  trials: 4
- with: [method=retta, data=cifar10, model=cifar_resnet20, batch_size=64, scenario=continual]
  defaults: [base=deyo]
  chosen: [lr=0.003]
  accuracy: 72.59
  trials: 4
- with: [method=sar, data=cifar10, model=cifar_resnet20, batch_size=64, scenario=continual]
  defaults: []
  chosen: [lr=0.03]
  accuracy: 71.91
  trials: 4
- with: [method=tent, data=cifar10, model=cifar_resnet20, batch_size=64, scenario=dirichlet]
  defaults: []
  chosen: [lr=0.0003]
  accuracy: 57.16
  trials: 4
- with: [method=eata, data=cifar10, model=cifar_resnet20, batch_size=64, scenario=dirichlet]
  defaults: []
  chosen: [lr=0.0003]
  accuracy: 57.13
  trials: 4
- with: [method=deyo, data=cifar10, model=cifar_resnet20, batch_size=64, scenario=dirichlet]
  defaults: []
  chosen: [lr=0.0003]
  accuracy: 57.06
  trials: 4
- with: [method=roid, data=cifar10, model=cifar_resnet20, batch_size=64, scenario=dirichlet]
  defaults: []
  chosen: [lr=0.01]
  accuracy: 61.65
  trials: 4
- with: [method=retta, data=cifar10, model=cifar_resnet20, batch_size=64, scenario=dirichlet]
  defaults: [base=deyo]
  chosen: [lr=0.0003]
  accuracy: 57.1
  trials: 4
- with: [method=sar, data=cifar10, model=cifar_resnet20, batch_size=64, scenario=dirichlet]
  defaults: []
  chosen: [lr=0.003]
  accuracy: 57.19
  trials: 4
- with: [method=note, data=cifar10, model=cifar_resnet20, batch_size=64, scenario=continual]
  defaults: []
  chosen: [method.statistics_rate=0.0005]
  accuracy: 66.6
  trials: 4
  at_edge: [method.statistics_rate]
- with: [method=note, data=cifar10, model=cifar_resnet20, batch_size=64, scenario=dirichlet]
  defaults: []
  chosen: [method.statistics_rate=0.005]
  accuracy: 66.5
  trials: 4
- with: [method=rotta, data=cifar10, model=cifar_resnet20, batch_size=64, scenario=continual]
  defaults: []
  chosen: [method.statistics_rate=0.9]
  accuracy: 59.7
  trials: 4
- with: [method=rotta, data=cifar10, model=cifar_resnet20, batch_size=64, scenario=dirichlet]
  defaults: []
  chosen: [method.statistics_rate=1]
  accuracy: 60.12
  trials: 4
  at_edge: [method.statistics_rate]
- with: [method=lame, data=cifar10, model=cifar_resnet20, batch_size=64, scenario=continual]
  defaults: []
  chosen: [method.neighbours=1]
  accuracy: 56.93
  trials: 4
  at_edge: [method.neighbours]
- with: [method=lame, data=cifar10, model=cifar_resnet20, batch_size=64, scenario=dirichlet]
  defaults: []
  chosen: [method.neighbours=1]
  accuracy: 56.93
  trials: 4
  at_edge: [method.neighbours]
- with: [method=t3a, data=cifar10, model=cifar_resnet20, batch_size=64, scenario=continual]
  defaults: []
  chosen: [method.supports=10]
  accuracy: 56.61
  trials: 4
- with: [method=t3a, data=cifar10, model=cifar_resnet20, batch_size=64, scenario=dirichlet]
  defaults: []
  chosen: [method.supports=20]
  accuracy: 56.15
  trials: 4
