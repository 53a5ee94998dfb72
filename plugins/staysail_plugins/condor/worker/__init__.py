"""What runs in a worker process. It imports neither trio nor the agent, so it starts quickly."""
