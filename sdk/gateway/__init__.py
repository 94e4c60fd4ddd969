"""The HTTP gateway and the console."""
