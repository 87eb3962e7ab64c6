defaults:
  - _self_
  - override /model@_global_.model: cifar_wrn28

name: cifar10
_target_: retta.data.arrays.Cifar
root: ${in_data_root:cifar-10-batches-py,cifar10,cifar10.npz}  # torchvision's folder, an .npz or an .npy
num_classes: 10
labels: null  # the .npy of labels for an .npy of images, if it does not lie beside them
clean: null  # images like the training data, for EATA, if `root` holds none
