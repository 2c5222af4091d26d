"""Foundations: pytrees, checks, precise linear algebra, status codes and memory."""
