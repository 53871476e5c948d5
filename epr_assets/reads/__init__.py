"""What a step or a method can read: settings by their keys, and values that are resolved from settings and files."""
