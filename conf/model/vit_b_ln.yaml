# The tag matters: the bare name gives other weights.
_target_: retta.models.factories.from_timm
name: vit_base_patch16_224.augreg_in21k_ft_in1k
checkpoint: null
normalization: imagenet  # the paper's; native is the checkpoint's own
input: {size: 224, resize: 256, interpolation: bilinear, mean: null, std: null}
lr: ${linear_rate:1e-3,${batch_size},64}
top_layers: [blocks.9, blocks.10, blocks.11, norm]
pocket: pocket_ln
tuned:
  memo: {lr: 1e-5, optimizer: torch.optim.AdamW, weight_decay: 0.01}
  cotta: {lr: 5e-3}  # as in SPA's code; papers give 1e-3 to 5e-2
  zerosiam: {lr: "${linear_rate:5e-3,${batch_size},64}", projector_rate: 1}
  spa: {lr: "${linear_rate:1e-2,${batch_size},64}", projector_rate: 5, mask_share: 0.2, noise_share: 0.4}
  ptta: {plpd_threshold: 0.2}
  recap: {scale: 1.2, entropy_threshold: 1.0, entropy_margin: 1.0, max_weight: 1.5}
  asr:  # its scripts' for CCC-Easy
    eta: {start_level: 0.005, level_rate: 0.99, reset_slope: 50}
    roid: {start_level: 0.0005, level_rate: 0.9, reset_slope: 20}
