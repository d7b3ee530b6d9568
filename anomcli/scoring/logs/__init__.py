"""Follow growing log files through rotation."""
