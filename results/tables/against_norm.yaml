caption: What each method adds to batch statistics alone, in points of accuracy.
table: paired
against: Norm
rows: [Source, Norm, Tent, EATA, SAR, DeYO, ReTTA (DeYO): ReTTA, ROID, NOTE, RoTTA, T3A, LAME]
sections:
  - cifar_resnet20, mild: CIFAR-10, reset
  - continual: CIFAR-10, continual
  - dirichlet: CIFAR-10, Dirichlet
  - pacs: PACS
