"""The subtractor: arrays in, arrays out."""
