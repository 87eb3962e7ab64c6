# @package _global_
defaults:
  - override /hydra/launcher: submitit_slurm

launcher:
  split: false  # true makes a job of each domain that begins with a reset
  jobs_per_gpu: null  # at once on each GPU of a Slurm job, sharing its cpus and memory_gb
  partition: null
  account: null
  qos: null
  gpus: 1  # for each Slurm job
  gpu_type: null  # such as a100, or a MIG slice such as 1g.10gb
  gres: null  # as sbatch takes it; if it names GPUs, it stands in place of `gpus`
  constraint: null
  setup: null  # a shell line or a list of them, run before the job
  cpus: 8
  memory_gb: 32
  minutes: 240
  requeues: 20  # after timeouts; preemptions are not counted
  warning_seconds: 120  # before the time limit, to save a checkpoint
  array_width: 32  # Slurm jobs at a time
  wait: true  # false returns once the jobs are submitted
  poll_seconds: 20

device: null  # cuda if the job asks for a GPU in any way, and otherwise cpu

hydra:
  launcher:
    name: retta
    submitit_folder: ${hydra.sweep.dir}
    partition: ${launcher.partition}
    account: ${launcher.account}
    qos: ${launcher.qos}
    gres: ${launcher.gres}
    constraint: ${launcher.constraint}
    cpus_per_task: ${launcher.cpus}
    mem_gb: ${launcher.memory_gb}
    timeout_min: ${launcher.minutes}
    max_num_timeout: ${launcher.requeues}
    signal_delay_s: ${launcher.warning_seconds}
    array_parallelism: ${launcher.array_width}
    additional_parameters: {requeue: true}
