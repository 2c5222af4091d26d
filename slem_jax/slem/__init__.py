"""SLEM: sparse label encoding."""
