"""The words of each command, the meaning of each error, and the life of a lease. Nothing here does I/O."""
