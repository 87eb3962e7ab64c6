# RobustBench's "Standard", a WideResNet-28-10.
defaults:
  - cifar_resnet20
  - _self_

name: cifar_wrn28
robustbench_dir: ${in_data_root:models,ckpt}  # null looks in ./models and ./ckpt
