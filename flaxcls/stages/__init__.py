"""The things a user asks for: inspect data, fine-tune, and use a trained run."""
