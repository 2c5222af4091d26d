"""This package saves models as data, never as code. docs/saving.md describes the format."""
