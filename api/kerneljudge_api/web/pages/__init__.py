"""Web pages. They are rendered here, and load nothing from elsewhere."""
