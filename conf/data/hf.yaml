name: hf
_target_: retta.data.folder.HuggingFace
root: ???  # a name on the hub, a folder, or Parquet, Arrow or WebDataset files
subset: null  # the data set's configuration, if it has several
split: null  # by default the test, the validation or the only one
input_column: null  # the column of images or text, if there are several
label_column: null  # the column of labels, if its head does not tell
classes: null  # a file of the model's classes, in the order of its outputs
labelled: true
clean: null  # a split or a folder like the training data, for EATA
