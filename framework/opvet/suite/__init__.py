"""From YAML to jobs: reading, validation and expansion."""
