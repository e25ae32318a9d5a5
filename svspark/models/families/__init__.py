"""One module per model family. Each defines `FAMILY`, which is discovered without registration."""
