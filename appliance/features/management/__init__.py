"""This feature sets up how an administrator reaches the gateway itself. Its config section is `management`."""
