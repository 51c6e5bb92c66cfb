"""How an administrator reaches the gateway itself: `management`."""
