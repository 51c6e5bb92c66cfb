"""This feature serves the control socket's calls over HTTPS. Its config section is `api`."""
