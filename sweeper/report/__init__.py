"""All prose about a sweep's findings: the last screen, summary.json and report.html."""
