defaults:
  - _self_
  - override /model@_global_.model: cifar_augmix_resnext

name: cifar100
_target_: retta.data.arrays.Cifar
root: ${in_data_root:cifar-100-python,cifar100,cifar100.npz}  # torchvision's folder, an .npz or an .npy
num_classes: 100
labels: null  # the .npy of labels for an .npy of images, if it does not lie beside them
clean: null  # images like the training data, for EATA, if `root` holds none
