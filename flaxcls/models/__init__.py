"""The encoder and its classification head, and how Hub checkpoints map onto them."""
