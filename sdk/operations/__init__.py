"""Each client call, written once. An operation yields what it needs done; the sync and async clients do it."""
