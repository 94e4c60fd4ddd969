"""Running actions, in a pod or from a queue's topic."""
