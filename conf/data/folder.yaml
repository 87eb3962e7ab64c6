name: folder
_target_: retta.data.folder.Folder
root: ???  # a folder of images, or a manifest
manifest: null  # a CSV, TSV or `path label` list of images under root
list: null  # a file of paths, for a subset
classes: null  # the model's class names, one per line
labelled: true
clean: null  # a folder of images like the training data, for EATA
