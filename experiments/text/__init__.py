"""A pretrained text encoder in front of the library."""
