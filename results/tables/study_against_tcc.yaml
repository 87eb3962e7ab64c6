caption: What score matching adds to DeYO + TCC, in points of accuracy.
table: paired
against: DeYO + TCC
where: {cosines: null, scenario: [continual, mild, label_shift, batch_size_1]}
rows:
  - Source
  - Norm
  - DeYO
  - DeYO + TCC
  - ReTTA (DeYO): ReTTA as published
  - ReTTA (DeYO, eq15): ReTTA, eq15
  - ReTTA (DeYO, match_norm) ssm_fraction=0.3: match_norm 0.3
  - ReTTA (DeYO, match_norm) ssm_fraction=1: match_norm 1
  - ReTTA (DeYO, match_norm): match_norm 1
  - ReTTA (DeYO, match_norm) ssm_fraction=3: match_norm 3
  - SSM alone (DeYO, match_norm): Score matching alone
sections:
  - cifar_resnet20, continual: CIFAR-10, continual
  - pacs: PACS
  - label_shift: GroupNorm, label shift
  - batch_size_1: GroupNorm, batch size 1
