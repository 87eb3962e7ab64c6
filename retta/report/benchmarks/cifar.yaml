# The field's protocol on CIFAR-C. ../published.py explains the keys.
covers:
  - data: [cifar10_c, cifar100_c]
chosen_by: [data, model, scenario, method]
names: {}
free: [method.corrections, model.input.resize, model.input.interpolation]

requires:
  - values:
      generated: null
      model.own_checkpoint: null  # RobustBench's weights have no known digest
      precision: [fp32, tf32_conv, tf32]
      has_own_code: null
      stream_length: 10000
      severity: 5
      batch_size: 200
      scenario.order: shuffled
      stream:
        - null
        - "[gaussian_noise,shot_noise,impulse_noise,defocus_blur,glass_blur,motion_blur,zoom_blur,snow,frost,fog,brightness,contrast,elastic_transform,pixelate,jpeg_compression]"
      model.input.size: 32
      model.input.mean: "[0.5,0.5,0.5]"
      model.input.std: "[0.5,0.5,0.5]"
      method._target_: [retta.Source, retta.Norm, retta.Tent, retta.EATA, retta.SAR, retta.CoTTA, retta.ROID, retta.LAME, retta.RoTTA]
      lr: 1e-3
  - when: {model: cifar_wrn28}
    values: {model.input.mean: "[0,0,0]", model.input.std: "[1,1,1]"}

  - when: {scenario: continual}
    values: {scenario.schedule: continual}
  - when: {scenario: mixed}
    values: {scenario.schedule: mixed}
  - when: {scenario: recurring}
    values:
      batch_size: 64
      scenario.order: dirichlet
      scenario.schedule: recurring
      scenario.rounds: 20
      scenario.concentration: 0.1
      stream: "[motion_blur,snow,fog,shot_noise,defocus_blur,contrast,zoom_blur,brightness,frost,elastic_transform,glass_blur,gaussian_noise,pixelate,jpeg_compression,impulse_noise]"
  - when: {scenario: recurring, data: cifar100_c}
    values: {scenario.concentration: 0.01}

  - when: {method: [source, norm, lame]}
    values: {method.learner.adapt: none}
  - when: {method: [tent, eata, cotta, roid, rotta]}
    values: {method.learner.optimizer._target_: torch.optim.Adam}
  - when: {method: [tent, eata, sar]}
    values: {method.entropy: shannon, method.learner.frozen: "[]"}
  - when: {method: eata}
    values: {method.entropy_threshold: 0.4, method.fisher_weight: 1, method.fisher_samples: 2000, method.max_similarity: 0.4}
  - when: {method: eata, data: cifar100_c}
    values: {method.max_similarity: 0.1}
  - when: {method: sar}
    values:
      method.entropy_threshold: 0.4
      method.radius: 0.05
      method.full_recovery: false
      method.recovery_threshold: 0.08685889638065036  # 0.2 / ln 10
  - when: {method: sar, data: cifar100_c}
    values: {method.recovery_threshold: 0.04342944819032518}
  - when: {method: cotta}
    values:
      method.learner.adapt: all
      method.views: 32
      method.teacher_momentum: 0.999
      method.restore_share: 0.01
      method.symmetric: false
      method.confidence_threshold: 0.92
  - when: {method: cotta, data: cifar100_c}
    values: {method.confidence_threshold: 0.72}
  - when: {method: roid}
    values: {method.source_pull: 0.01, method.prior_correction: true, method.window: 64}
  - when: {method: lame}
    values: {method.affinity: rbf, method.neighbours: 5, method.symmetric: false}
  - when: {method: rotta}
    values:
      method.capacity: 64
      method.period: 64
      method.statistics_rate: 0.05
      method.teacher_momentum: 0.999
      method.age_weight: 1
      method.uncertainty_weight: 1
