caption: How far each method is from ROID, in points of accuracy.
table: paired
against: ROID
rows: [Source, Norm, Tent, EATA, SAR, DeYO, ReTTA (DeYO): ReTTA, ROID, ZeroSiam, NOTE, RoTTA, T3A, LAME]
sections:
  - cifar_resnet20, mild: CIFAR-10, reset
  - continual: CIFAR-10, continual
  - dirichlet: CIFAR-10, Dirichlet
  - pacs: PACS
  - label_shift: GroupNorm, label shift
  - batch_size_1: GroupNorm, batch size 1
