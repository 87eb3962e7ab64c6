caption: The cosine of each gradient with the supervised one along DeYO's runs, how many times longer score matching's is than the entropy's, and the weight that the paper's balance gives it.
metric: [entropy_cosine, ssm_cosine, ssm_length_ratio, balanced_lambda1]
where: {cosines: [4, 6, 10]}
sections:
  - cifar_resnet20, continual: CIFAR-10, continual
  - pacs: PACS
  - label_shift: GroupNorm, label shift
  - batch_size_1: GroupNorm, batch size 1
