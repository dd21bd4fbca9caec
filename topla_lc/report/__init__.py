"""A report in words, and as one HTML page. docs/fitting.md describes the page."""
