"""The agent's task tree, and the reconnecting link that it shares with the console."""
