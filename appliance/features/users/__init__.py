"""This feature gives people accounts of their own, each with a role. Its config section is `users`."""
