defaults:
  - _self_
  - base: deyo
  - method: retta  # after base, whose default it may change
  - model: pocket_bn
  - corruption: all
  - data: pocket  # after model and corruption, whose defaults it may change
  - severity: "5"
  - scenario: mild
  - launcher: serial
  - logger: none
  # retta logs and gives help by itself, and composes faster without these.
  - override hydra/hydra_logging: null
  - override hydra/job_logging: null
  - override hydra/help: null
  - override hydra/hydra_help: null

domain: null  # a name, a list or all; null leaves it to `corruption`, or takes all natural domains
seed: 0
samples: null  # the length of each stream; null for all of it
batch_size: ${scenario.batch_size}
lr: ${oc.select:method.default_lr,${model.lr}}
precision: fp32  # or tf32_conv (the papers': TF32 in a GPU's convolutions, else fp32), tf32 or bf16
probe: false  # true, or a number of inputs, also scores the clean set after each domain
cosines: false  # true, or N for every Nth step, compares two gradients with the supervised one
metrics: {}  # your own, as metrics.NAME=module.Class
tuned: null  # a file of settings from `retta tune`
transfer: false  # true takes tuned settings to another scenario or batch size
oracle: false  # true marks the settings as chosen on the test domains
held_out: []  # natural domains on which the settings were chosen

output: results/runs
ledger: null  # a CSV file that gains a line for each finished cell; those in it are not run again
device: ${oc.env:RETTA_DEVICE,auto}
fuse: auto  # compile score matching's rules: auto (on CUDA, and for long CPU runs), true or false
deterministic: false  # true asks for kernels that repeat exactly on a GPU, which can be slower
workers: null  # processes that decode; null for none on a CPU and up to 8 for a GPU
checkpoint_seconds: 120  # or longer, so that saves take at most 5% of the time; 0 for every step
skip_damaged: false
save_predictions: false
save_weights: false
save_logits: false
save_features: false
rerun: false  # true runs the finished cells again
dry_run: false
estimate: true  # whether a dry run measures a few steps of each method

pocket: false  # run on the pocket benchmark, with each model's small twin
rows: []  # a sweep's lines of overrides; each is crossed with hydra.sweeper.params
