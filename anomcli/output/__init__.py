"""Output formats: terminal tables, CSV, JSON, SQL, metrics, plots and the HTML page."""
