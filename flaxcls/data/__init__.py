"""Files to tables to labelled splits to tokens to packed batches. NumPy only, no JAX."""
