"""What a step minimises. An objective maps weights and a micro-batch to a loss."""
