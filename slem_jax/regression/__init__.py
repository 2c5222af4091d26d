"""Closed-form ridge regressors that factor once and solve many times."""
