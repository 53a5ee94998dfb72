"""Messages and state machines. Nothing here reads a clock, a file or a socket."""
