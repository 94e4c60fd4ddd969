"""The parts of `payloads.Codec`: how users' values are written as JSON, read back and checked."""
