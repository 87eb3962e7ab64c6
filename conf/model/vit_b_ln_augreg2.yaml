# The checkpoint behind appendix Table 4.
defaults:
  - vit_b_ln
  - _self_

name: vit_base_patch16_224.augreg2_in21k_ft_in1k
