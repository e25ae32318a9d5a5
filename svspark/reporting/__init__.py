"""`report.html` and its plots, made from the result directory alone."""
