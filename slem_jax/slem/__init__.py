"""This package implements SLEM (Jia and Zhang, ICML 2021).

`codebook` encodes the labels, `alternation` trains the regressor, and `decoding` decodes its
outputs. `method` puts the three steps together.
"""
