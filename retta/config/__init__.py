"""From words and YAML files to experiments. Nothing else knows Hydra or OmegaConf."""
