"""The pod loop, its state machines, and the services that sit on the log."""
