"""AMQP 1.0 over trio. Trio owns the socket, TLS and the clock; proton turns bytes into frames."""
