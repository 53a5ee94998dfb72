"""The pages. Each takes the site and a request, and works without the script."""
