"""Settings: what they are (`options`), one value (`values`), a whole config (`building`)."""
