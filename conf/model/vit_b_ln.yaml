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
  memo_lr: 1e-5
  memo_optimizer: torch.optim.AdamW
  memo_weight_decay: 0.01
