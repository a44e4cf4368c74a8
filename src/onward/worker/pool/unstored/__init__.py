"""Where the outbox keeps what the next commit cannot take: for lack of room, or because of a busy lock."""
