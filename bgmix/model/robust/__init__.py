"""The robust method: per-pixel mixtures with global compensation, an MRF and blob classification. See `method.py`."""
