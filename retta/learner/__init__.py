"""The model under adaptation, and what it takes to run and reset one."""
