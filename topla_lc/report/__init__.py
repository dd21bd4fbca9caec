"""A report in words, and as one HTML page. docs/report.md says what each chart shows."""
