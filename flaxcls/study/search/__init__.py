"""The best classifier for a time budget. docs/search.md explains the method."""
