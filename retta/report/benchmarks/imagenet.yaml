# The protocol of the ReTTA paper (Park et al., 2025). ../published.py explains the keys.
covers:
  - data: [imagenet_r, imagenet_v2, imagenet_sketch, imagenet_c]
chosen_by: [data, model, scenario, severity, method]

names:
  data:
    # Corruptions that are made from ImageNet's images are easily taken for ImageNet-C.
    imagenet_c: [{data: imagenet_c}, {data: imagenet, generated: true}]
  model:  # by the start of their weights' digest
    resnet50_bn: {weights: 39dd9c382eeb3f1f}
    resnet50_gn: {model: resnet50_gn.a1h_in1k, model.own_checkpoint: null}  # its digest is not known
    vit_b_augreg: {weights: cca61300f782f182}
    vit_b_augreg2: {weights: 5d9ddb67ea5da8ef}
    vit_b: {weights: cca61300f782f182}  # the paper does not say which it ran on ImageNet-R
  scenario:
    lifelong: {scenario: lifelong, is_clean_pass: null}
    lifelong_clean_after: {scenario: lifelong, is_clean_pass: true}
  method:  # both signs of Eq. 15 stand beside the paper's one row
    retta+deyo: {<<: &whole {method: retta, method.ssm: true, method.tcc: true, method.estimator: [ssm, eq15]}, base: deyo}
    retta+eata: {<<: *whole, base: eata}
    retta+sar: {<<: *whole, base: sar}
    retta+deyo(cd): {<<: *whole, base: deyo, method.estimator: cd}
    retta+deyo(sm): {<<: *whole, base: deyo, method.estimator: sm}
    retta+deyo(ssm_vr): {<<: *whole, base: deyo, method.estimator: ssm_vr}
    deyo+ssm: {<<: *whole, base: deyo, method.tcc: false}
    deyo+tcc: {<<: *whole, base: deyo, method.ssm: false}

free: [method.estimator, method.ssm, method.tcc, method.chunk, method.ssm_fraction, method.default_lr]

requires:
  - values:
      generated: null
      precision: [fp32, tf32_conv, tf32]
      has_own_code: null
      partial: null
      is_natural: null
      samples: [null, 50000]
      batch_size: 64
      scenario.order: shuffled
      stream:
        - null
        - "[gaussian_noise,shot_noise,impulse_noise,defocus_blur,glass_blur,motion_blur,zoom_blur,snow,frost,fog,brightness,contrast,elastic_transform,pixelate,jpeg_compression]"
      model.input.size: 224
      model.input.resize: 256
      model.input.interpolation: bilinear
      model.input.mean: "[0.485,0.456,0.406]"
      model.input.std: "[0.229,0.224,0.225]"
      method._target_: [retta.Source, retta.MEMO, retta.Tent, retta.EATA, retta.SAR, retta.DeYO, retta.TEA, retta.AEA, retta.ReTTA]
      lr: 2.5e-4

  - when: {scenario: [lifelong, lifelong_clean_after]}
    values: {scenario.schedule: lifelong}
  - when: {scenario: label_shift}
    values: {scenario.order: label_shift, scenario.imbalance: 500000, samples: [null, 100000]}
  - when: {scenario: batch_size_1}
    values: {batch_size: 1, lr: 7.8125e-6}
  - when: {model: &vits [vit_b_augreg, vit_b_augreg2]}
    values: {lr: 1e-3}
  - when: {scenario: batch_size_1, model: *vits}
    values: {lr: 1.5625e-5}

  - when: {core: source}
    values: {method.learner.adapt: none}
  - when: {core: [tent, eata, sar, deyo]}
    values: {method.entropy: shannon, method.learner.frozen: "[]"}
  - when: {core: eata}
    values: {method.entropy_threshold: 0.4, method.max_similarity: 0.05, method.fisher_weight: 2000, method.fisher_samples: 2000}
  - when: {core: sar}
    values:
      method.entropy_threshold: 0.4
      method.radius: 0.05
      method.recovery_threshold: 0.028952965460216792  # 0.2 / ln 1000
      method.full_recovery: false
  - when: {core: deyo}
    values: {method.entropy_threshold: 0.5, method.entropy_margin: 0.4, method.plpd_threshold: 0.3}
  - when: {core: deyo, scenario: [label_shift, batch_size_1]}
    values: {method.plpd_threshold: 0.2}
  - when: {core: [sar, deyo]}
    values: {method.learner.frozen: "[layer4]"}
  - when: {core: [sar, deyo], model: *vits}
    values: {method.learner.frozen: "[blocks.9,blocks.10,blocks.11,norm]"}
  - when: {core: [sar, deyo], scenario: batch_size_1}
    values: {lr: 1.5625e-5}
  - when: {core: [sar, deyo], scenario: batch_size_1, model: *vits}
    values: {lr: 3.125e-5}
  - when: {core: memo}
    values:
      lr: 2.5e-4
      method.views: 64
      method.prior_strength: 16
      method.learner.adapt: all
      method.learner.optimizer._target_: torch.optim.SGD
      method.learner.optimizer.weight_decay: 0
  - when: {core: memo, model: *vits}
    values: {lr: 1e-5, method.learner.optimizer._target_: torch.optim.AdamW, method.learner.optimizer.weight_decay: 0.01}
  - when: {core: tea}
    values:
      lr: 1e-3
      method.learner.optimizer._target_: torch.optim.Adam
      method.buffer_size: 10000
      method.restart_share: 0.05
      method.steps: 20
      method.step_size: 0.1
      method.noise: 0.01
  - when: {core: aea}
    values: {method.learner.frozen: "[]", method.energy_weight: 1, method.cosine_weight: 25, method.confidence_threshold: 0.99}
  - when: {method: retta}
    values: {method.lambda2: 1, method.balance: paper, method.directions: gaussian}

notes:
  amazon_electronics: >-
    With its own unreleased model and sample of reviews, the paper reports: Books source 97.21,
    source 92.99, tent 87.73, filter 87.75, filter+ssm 92.31, filter+tcc 87.76, retta 92.28.
