"""What the models' ``fit_stream`` functions share: reading, passing over and descending on data."""
