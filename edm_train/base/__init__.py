"""What every layer needs and none owns: errors, files, the console, the cache, devices."""
