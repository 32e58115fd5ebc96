from edm_train.commands.dispatch import keep_freed_memory  # noqa: F401  # FORWARD
