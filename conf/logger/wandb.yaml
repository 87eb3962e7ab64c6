_target_: retta.runs.loggers.WandbLogger
project: retta
entity: null
mode: null  # online or offline; null leaves it to wandb's own settings
system_stats: true
