# Settings chosen by `retta tune`. To run them, add the word tuned=FILE to a command.
command: retta tune -cn pacs_tuning
selected_on: [speckle_noise, gaussian_blur, spatter]
methods:
- with: [data=folder, 'data.clean=''${.root}''', data.list='results/runs/models/pacs.held_out.txt', 'data.root=''${in_data_root:PACS/kfold/photo,PACS/photo,pacs/photo}''', method=source, model=timm, model.name='resnet18.a1_in1k', model.num_classes=7, model.input.size=112, model.input.resize=118, model.checkpoint='results/runs/models/pacs.safetensors']
  defaults: [scenario=mild]
  chosen: []
  accuracy: 32.33
  trials: 1
- with: [data=folder, 'data.clean=''${.root}''', data.list='results/runs/models/pacs.held_out.txt', 'data.root=''${in_data_root:PACS/kfold/photo,PACS/photo,pacs/photo}''', method=norm, model=timm, model.name='resnet18.a1_in1k', model.num_classes=7, model.input.size=112, model.input.resize=118, model.checkpoint='results/runs/models/pacs.safetensors']
  defaults: [scenario=mild]
  chosen: []
  accuracy: 72.73
  trials: 1
- with: [data=folder, 'data.clean=''${.root}''', data.list='results/runs/models/pacs.held_out.txt', 'data.root=''${in_data_root:PACS/kfold/photo,PACS/photo,pacs/photo}''', method=tent, model=timm, model.name='resnet18.a1_in1k', model.num_classes=7, model.input.size=112, model.input.resize=118, model.checkpoint='results/runs/models/pacs.safetensors']
  defaults: [scenario=mild]
  chosen: [lr=0.316]
  accuracy: 75.47
  trials: 4
- with: [data=folder, 'data.clean=''${.root}''', data.list='results/runs/models/pacs.held_out.txt', 'data.root=''${in_data_root:PACS/kfold/photo,PACS/photo,pacs/photo}''', method=sar, model=timm, model.name='resnet18.a1_in1k', model.num_classes=7, model.input.size=112, model.input.resize=118, model.checkpoint='results/runs/models/pacs.safetensors']
  defaults: [scenario=mild]
  chosen: [lr=1]
  accuracy: 74.47
  trials: 4
- with: [data=folder, 'data.clean=''${.root}''', data.list='results/runs/models/pacs.held_out.txt', 'data.root=''${in_data_root:PACS/kfold/photo,PACS/photo,pacs/photo}''', method=eata, model=timm, model.name='resnet18.a1_in1k', model.num_classes=7, model.input.size=112, model.input.resize=118, model.checkpoint='results/runs/models/pacs.safetensors', method.fisher_samples=500]
  defaults: [scenario=mild]
  chosen: [lr=0.316]
  accuracy: 73.33
  trials: 4
- with: [data=folder, 'data.clean=''${.root}''', data.list='results/runs/models/pacs.held_out.txt', 'data.root=''${in_data_root:PACS/kfold/photo,PACS/photo,pacs/photo}''', method=deyo, model=timm, model.name='resnet18.a1_in1k', model.num_classes=7, model.input.size=112, model.input.resize=118, model.checkpoint='results/runs/models/pacs.safetensors']
  defaults: [scenario=mild]
  chosen: [lr=0.316]
  accuracy: 73.93
  trials: 4
- with: [data=folder, 'data.clean=''${.root}''', data.list='results/runs/models/pacs.held_out.txt', 'data.root=''${in_data_root:PACS/kfold/photo,PACS/photo,pacs/photo}''', method=retta, model=timm, model.name='resnet18.a1_in1k', model.num_classes=7, model.input.size=112, model.input.resize=118, model.checkpoint='results/runs/models/pacs.safetensors']
  defaults: [base=deyo, scenario=mild]
  chosen: [lr=0.316]
  accuracy: 74.53
  trials: 4
- with: [data=folder, 'data.clean=''${.root}''', data.list='results/runs/models/pacs.held_out.txt', 'data.root=''${in_data_root:PACS/kfold/photo,PACS/photo,pacs/photo}''', method=roid, model=timm, model.name='resnet18.a1_in1k', model.num_classes=7, model.input.size=112, model.input.resize=118, model.checkpoint='results/runs/models/pacs.safetensors']
  defaults: [scenario=mild]
  chosen: [lr=0.0316]
  accuracy: 73.8
  trials: 4
- with: [data=folder, 'data.clean=''${.root}''', data.list='results/runs/models/pacs.held_out.txt', 'data.root=''${in_data_root:PACS/kfold/photo,PACS/photo,pacs/photo}''', method=lame, model=timm, model.name='resnet18.a1_in1k', model.num_classes=7, model.input.size=112, model.input.resize=118, model.checkpoint='results/runs/models/pacs.safetensors']
  defaults: [scenario=mild]
  chosen: [method.neighbours=1]
  accuracy: 32.33
  trials: 4
  at_edge: [method.neighbours]
- with: [data=folder, 'data.clean=''${.root}''', data.list='results/runs/models/pacs.held_out.txt', 'data.root=''${in_data_root:PACS/kfold/photo,PACS/photo,pacs/photo}''', method=t3a, model=timm, model.name='resnet18.a1_in1k', model.num_classes=7, model.input.size=112, model.input.resize=118, model.checkpoint='results/runs/models/pacs.safetensors']
  defaults: [scenario=mild]
  chosen: [method.supports=7]
  accuracy: 38.13
  trials: 4
