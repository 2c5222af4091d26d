"""SLEM as in the paper: encode (codebook), train (alternation, apg), decode (lomp)."""
