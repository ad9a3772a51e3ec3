"""A trained run as a folder for PyTorch and `transformers`. Writing it needs neither."""
