"""`python -m slem_jax` is the `slem` command."""

from slem_jax.cli.app import main

main()
