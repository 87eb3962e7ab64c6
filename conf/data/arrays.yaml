name: arrays
_target_: retta.data.arrays.Arrays
root: ???  # an .npz or .npy file, MNIST's IDX file of images, SVHN's .mat, or a batch as CIFAR's
labels: null  # the file of labels for a file of images alone, if it does not lie beside it
split: null  # the word in the arrays' names; by default test, or else val
classes: null  # a file of the model's classes, in the order of its outputs
clean: null  # a folder or a file of images like the training data, for EATA, if `root` holds none
