# A CLIP model of open_clip's, as a classifier of the data's class names.
_target_: retta.models.clip.from_clip
name: null  # such as ViT-B-16-quickgelu
pretrained: null  # the tag of its published weights, such as openai
checkpoint: null  # your own weights: a file, or a folder with open_clip_config.json
checkpoint_part: null  # which copy of the weights, such as state_dict_ema
templates: single  # or ensemble7, ensemble80, a sentence with {} in it, or a file of those
input: {size: null, resize: null, interpolation: null, mean: null, std: null}  # null: the weights' own
lr: ${capped_rate:2.5e-4,${batch_size},32}  # as in mariodoebler/test-time-adaptation
top_layers: auto  # or a list of submodule names, such as visual.layer4
tuned:
  max_similarity: null  # scaled to the class count
  memo: {adapt: norms}
  cotta: {adapt: norms}
  tda:  # its paper's, by data set; only sweeps/clip_variants.yaml takes the templates
    imagenet: {templates: ensemble7}
    imagenet_a: {templates: ensemble7, views: 64, augmix: true}
    imagenet_v2: {templates: ensemble7, views: 64, augmix: true, alpha: 1, beta: 8}
    imagenet_r: {templates: ensemble80, views: 64, augmix: true, alpha: 1, beta: 8}
    imagenet_sketch: {templates: ensemble80, views: 64, augmix: true, alpha: 2.363, beta: 7.45}
