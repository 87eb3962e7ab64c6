# Appendix Table 4: ViT-B, mild scenario. Its unadapted row is that of the augreg2 weights.
defaults:
  - config
  - _self_

output: results/runs/appendix4
rows:
  - method=source,tent,eata,sar,deyo,tea
  - method=retta method.estimator=ssm,eq15

hydra:
  sweeper:
    params:
      data: imagenet_c
      model: vit_b_ln_augreg2
      scenario: mild
      severity: 5
      precision: tf32_conv
      seed: 0,1,2
