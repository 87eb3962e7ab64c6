_target_: retta.models.factories.from_timm
name: resnet50_gn.a1h_in1k
checkpoint: null
normalization: imagenet  # the paper's; native is the checkpoint's own
input: {size: 224, resize: 256, interpolation: bilinear, mean: null, std: null}
lr: ${capped_rate:2.5e-4,${batch_size},32}
top_layers: [layer4]
pocket: pocket_gn
tuned:
  cotta: {lr: 1e-4}  # as in SPA's code
  ptta:
    plpd_threshold: 0.3
    lr: ${capped_rate:2.5e-4,${batch_size},64}
    deyo: {lr: "${doubled_at_batch_1:${..lr},${batch_size}}"}
  recap: {scale: 1.2, variance_quantile: 0.987}  # the share of the authors' variances below their cap
