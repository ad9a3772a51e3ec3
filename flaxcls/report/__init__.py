"""Results as people read them: terminal tables, reports and prediction files."""
