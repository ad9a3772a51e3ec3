"""Results as people read them: terminal tables and prediction files."""
