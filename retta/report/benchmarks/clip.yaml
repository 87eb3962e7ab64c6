# OpenAI's CLIP ViT-B/16, as in ZERO's repository. TDA's figures are second-hand, from DPE-CLIP's.
# These methods take one image at a time, so any batch size will do. ../published.py has the keys.
covers:
  - class_names: true
    data: [imagenet, imagenet_a, imagenet_v2, imagenet_r, imagenet_sketch]
chosen_by: [data, method]

names:
  method:
    Zero-shot: {method: source, model.templates: single}
    Zero-shot (ensemble80): {method: source, model.templates: ensemble80}
    TPT: {method: tpt, model.templates: single}
    TDA:
      - {method: tda, model.templates: ensemble7, data: [imagenet, imagenet_a, imagenet_v2]}
      - {method: tda, model.templates: ensemble80, data: [imagenet_r, imagenet_sketch]}
    ZERO: {method: zero, model.templates: single}
    ZERO (ensemble7): {method: zero, model.templates: ensemble7}

free: [method.default_lr]

requires:
  - values:
      generated: null
      weights: 1b961a6511fcec25
      precision: [fp32, tf32_conv, tf32]
      has_own_code: null
      partial: null
      samples: [null]
      scenario.order: shuffled
      stream: null
      model.activation: QuickGELU
      model.class_names: imagenet
      model.input.size: 224
      model.input.resize: 224
      model.input.interpolation: bicubic
      model.input.mean: "[0.48145466,0.4578275,0.40821073]"
      model.input.std: "[0.26862954,0.26130258,0.27577711]"
      method._target_: [retta.Source, retta.TPT, retta.TDA, retta.ZERO]
      method.learner.adapt: none
  - when: {method: [tpt, tda, zero]}
    values: {method.views: 64, method.share: 0.1, method.augmix: false}
  - when: {method: tpt}
    values:
      lr: 5e-3
      method.steps: 1
      method.learner.optimizer._target_: torch.optim.AdamW
      method.learner.optimizer.weight_decay: 0.01
  - when: {method: zero}
    values: {method.share: 0.3}
  - when: {method: tda}
    values:
      method.augmix: true
      method.alpha: 2
      method.beta: 5
      method.capacity: 3
      method.negative_alpha: 0.117
      method.negative_beta: 1
      method.negative_capacity: 2
  - when: {method: tda, data: imagenet}
    values: {method.views: 1, method.augmix: false}
  - when: {method: tda, data: [imagenet_v2, imagenet_r]}
    values: {method.alpha: 1, method.beta: 8}
  - when: {method: tda, data: imagenet_sketch}
    values: {method.alpha: 2.363, method.beta: 7.45}
