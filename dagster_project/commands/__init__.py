"""What the commands of `epr` do. Each is imported only when it is called, so that `--help` is quick."""
