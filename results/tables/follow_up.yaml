caption: Other forms of score matching at the entropy's weight, on held-out corruptions.
table: paired
against: DeYO + TCC
sections:
  - continual: CIFAR-10, continual
  - label_shift: GroupNorm, label shift
