"""The compiler: entity files in, a `Model` of closures out. Only `loader.py` imports it."""
