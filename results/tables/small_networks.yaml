caption: Accuracy (%), with one standard deviation over three seeds.
table: summary
rows: [Source, Norm, Tent, EATA, SAR, DeYO, ReTTA (DeYO): ReTTA, ROID, ZeroSiam, NOTE, RoTTA, T3A, LAME]
columns:
  - cifar_resnet20, mild: CIFAR-10, reset
  - continual: CIFAR-10, continual
  - dirichlet: CIFAR-10, Dirichlet
  - pacs: PACS
  - label_shift: GroupNorm, label shift
  - batch_size_1: GroupNorm, batch size 1
