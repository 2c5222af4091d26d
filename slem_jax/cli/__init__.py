"""The `slem` command: one file a subcommand."""
