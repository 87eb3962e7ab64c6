name: pocket
_target_: retta.data.arrays.Pocket
