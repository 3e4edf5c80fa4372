"""From YAML to jobs: reading, validation, expansion, and making inputs."""
