"""Ways out of a wedged schedd. Nothing here changes anything unless an operator asks."""
