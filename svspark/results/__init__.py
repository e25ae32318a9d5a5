"""The result directory: its columns, summary, loci, report and exports."""
