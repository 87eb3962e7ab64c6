_target_: retta.runs.loggers.Logger
