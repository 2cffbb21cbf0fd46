"""What engines and tiles share: the engine's interface, tiles, options, threads and files."""
