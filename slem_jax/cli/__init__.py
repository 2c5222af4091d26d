"""The `slem` command, with one file for each subcommand."""
