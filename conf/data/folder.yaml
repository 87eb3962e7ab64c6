name: folder
_target_: retta.data.folder.Folder
root: ???  # a folder of images, or a manifest
manifest: null  # a table of images under root and their labels: CSV, `path label` lines or JSON
list: null  # a file of paths, for a subset
split: null  # the rows of a manifest, or the folder in root; by default a manifest's test rows
label_column: null  # the head or number of the column of labels; `folders` for each image's folder
classes: null  # a file of the model's classes, in the order of its outputs
labelled: true
clean: null  # a folder of images like the training data, for EATA
