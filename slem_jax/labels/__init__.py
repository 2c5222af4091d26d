"""The label side: spaces, groupings, codebooks, decoders and decisions."""
