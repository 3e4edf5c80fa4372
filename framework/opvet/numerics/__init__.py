"""Number formats, the error of each primitive, sampling, and tiles."""
